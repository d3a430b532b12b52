"""A task's own process, which outlives whoever started it. `work` is the place to start reading."""

import gc

gc.set_threshold(50_000)  # before the imports, which make no garbage worth looking for
