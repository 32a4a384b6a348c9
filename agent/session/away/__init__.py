"""A session whose user is away: what goes on without them, and how they are told."""
