"""From an image file to an array."""
