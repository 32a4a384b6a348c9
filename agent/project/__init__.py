"""What a project asks of its sandbox, and whether the user trusts it."""
