"""Where samples came from."""

# The kinds of origin in docs/format.md.
UNKNOWN, BY_FILE, BY_ROW, BY_KEY = range(4)

# A kind of origin, a source's name, the row there of the first sample, and the number of samples.
Origin = tuple[int, str, int, int]
