"""Runs the user's own functions on samples and batches, here or in worker processes."""
