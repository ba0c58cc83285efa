"""Sources that a program already holds: arrays, DataFrames and Hugging Face datasets."""
