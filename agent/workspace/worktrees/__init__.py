"""The git worktrees of `--worktree`: where they lie, how they are made, and what they reuse."""
