"""Has test runners report on each test, with no change to the command, and reads the reports."""
