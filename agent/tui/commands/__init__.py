"""The slash commands, in a file for each subject. `table.py` lists them."""
