"""Changing the files that list servers."""
