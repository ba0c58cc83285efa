"""Tables and grids that are written as text: CSV, TSV and JSON Lines."""
