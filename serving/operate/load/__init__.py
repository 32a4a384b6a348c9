"""`serve load`: replays agent traffic, and judges and plots what it measured."""
