"""The steps of the GitHub Action. Those that can write need only git and Python itself."""
