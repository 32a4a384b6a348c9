"""What `fix --log` takes from the raw log of a CI job."""
