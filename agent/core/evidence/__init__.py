"""Notes in the log what the session's report will need, and the conversation does not show."""
