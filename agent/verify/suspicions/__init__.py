"""Looks in a verified patch for signs that it only pleases the tests."""
