"""Where tools run: Docker, bubblewrap or the host, behind one interface."""
