"""The `godot` tool, and the GDScript that it runs."""
