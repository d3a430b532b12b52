"""The same attempt and the same check, on another machine.

Dask only places the work. What it runs is a reservation, which holds a machine's slot and does
nothing else, because Dask runs a task again whenever it is in doubt. The work is a job: a detached
process that takes its commands from files, and writes what happens to a journal. A runner reaches
those files through the machine's agent, with calls that may be repeated.

`client` runs on the user's machine, and `node` on the others. `protocol` is what passes between
them.
"""
