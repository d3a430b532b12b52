"""The parts of `faults.py`, which says what each is for."""
