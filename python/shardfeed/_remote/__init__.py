"""Datasets in object stores and on web servers: their URLs, and how those are reached."""
