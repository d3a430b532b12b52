"""What a worker's tools can reach. `tools` is the way in.

Pi needs its logins and the real network, and its tools must have neither. `off_limits` says what
they must not have. `namespaces` takes that away with bubblewrap, and `in_place` without.
pi/confine.js applies either to each tool.
"""
