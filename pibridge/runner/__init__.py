"""A task's own process, which outlives whoever started it. Start reading at `rework_loop`."""
