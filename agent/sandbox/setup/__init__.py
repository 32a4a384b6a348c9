"""Set-up: installing a project's dependencies in the sandbox, and keeping them up to date."""
