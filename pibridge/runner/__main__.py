"""`python -m pibridge.runner ID MARK`. A process that cannot fork starts its runners this way."""

import sys

from pibridge.system.startup import importing, search_users_folders_last

search_users_folders_last()
with importing():
    from pibridge.runner.main import main

main(*sys.argv[1:])
