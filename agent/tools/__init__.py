"""The tools that a model can call. They reach files and processes only through the sandbox."""
