import os
import sys

from pibridge.cli import main

# `python -m` puts the user's directory first, where a git.py of theirs would shadow GitPython.
if not sys.flags.safe_path and sys.path[0] == os.getcwd():
    del sys.path[0]
main()
