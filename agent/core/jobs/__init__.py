"""Background jobs as a session knows them."""
