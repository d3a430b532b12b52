"""What all hosts, runners and commands share: the task store, with each task's life cycle."""
