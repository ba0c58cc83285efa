"""Image files: reading them as arrays, and keeping them encoded."""
