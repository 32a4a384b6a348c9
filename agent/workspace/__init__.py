"""What the host reads from a workspace. All of it is untrusted, and none of it is run."""
