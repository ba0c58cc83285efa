"""Formats that hold named arrays. Each lists its arrays, and `tables` decides what a sample is."""
