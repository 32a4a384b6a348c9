"""The commands: parse, call, print. Heavy imports happen inside a command."""
