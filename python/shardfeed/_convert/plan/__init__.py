"""Decides what will be written. Nothing in here writes."""
