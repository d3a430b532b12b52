"""`python -m pibridge.runner ID MARK`. Servers of older releases start runners this way too."""

import sys

from pibridge.system.startup import importing, search_users_folders_last

search_users_folders_last()
with importing():
    from pibridge.runner.main import main

main(*sys.argv[1:])
