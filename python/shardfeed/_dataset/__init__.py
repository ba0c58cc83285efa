"""`Dataset`, and the planning of each kind of view."""
