"""Finds the files that a user names, and opens each as a `Table`. `registry` lists the formats."""
