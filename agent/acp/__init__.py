"""The Agent Client Protocol, through which editors run sessions."""
