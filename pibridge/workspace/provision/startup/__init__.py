"""A folder for PYTHONPATH, which must hold nothing else that could be imported."""
