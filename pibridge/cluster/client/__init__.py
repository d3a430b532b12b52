"""The user's end of a cluster: choosing a machine, and following a job there."""
