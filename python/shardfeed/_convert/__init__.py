"""Conversion. Formats give `Table`s, `plan` combines them, and `runner` writes the parts of the result."""
