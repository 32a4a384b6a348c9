"""The parsers. They run only in a confined child, which can import nothing once it has begun."""
