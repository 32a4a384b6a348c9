"""Diffs on the screen: their rows, their colours, and the browser of /diff."""
