"""The built-in skill for workbooks, reports and decks."""
