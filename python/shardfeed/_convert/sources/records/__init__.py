"""Formats that hold one record per sample."""
