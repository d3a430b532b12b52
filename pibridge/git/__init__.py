"""Everything that knows git: snapshots, worktrees, trees and refs."""
