"""Typed settings: flags > environment > resumed session > project file > user file."""
