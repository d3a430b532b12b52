"""What a task sees: give a workspace a tree, and run a command as in the checkout."""
