"""A cluster's machine: the agent that runners call, and the jobs that it starts."""
