"""Inspecting a change for what no check shows. `inspection` is the way in."""
