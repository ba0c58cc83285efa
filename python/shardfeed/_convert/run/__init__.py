"""Writes what was planned, in parts that a stopped run need not do again."""
