"""From the bytes of a record or a file to values."""
