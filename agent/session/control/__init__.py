"""The parts of the controller: what opens a session, and what decides its next turn."""
