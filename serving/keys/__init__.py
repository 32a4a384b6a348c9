"""Gives each user a key of their own, which HAProxy checks in front of a server or router."""
