"""Bug fixes that prove themselves. The model proposes a patch; the original tests judge it."""
