"""Processes, files and locks: everything that differs between platforms."""
