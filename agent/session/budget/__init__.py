"""The budget as a session keeps it: in its log, over its queue, and changed by the user."""
