"""One attempt at a task: run the worker, save what it left, and have `verify` judge that."""
