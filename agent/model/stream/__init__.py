"""Turns the chunks that servers stream, in all their shapes, into one message."""
