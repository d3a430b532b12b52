"""Filling a worktree with the user's set-up: ignored files, dependencies and a git directory."""
