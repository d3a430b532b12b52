"""A task's own process, which outlives whoever started it. `work` is the place to start reading."""
