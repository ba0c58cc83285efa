"""A dataset's folder: opening it, and writing to it in transactions."""
