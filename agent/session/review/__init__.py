"""Reviews: findings on a diff, from a subagent that works on a copy."""
