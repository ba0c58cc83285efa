"""Adapters for trainers that cannot take a `Loader` as it is. Each module imports its own framework."""
