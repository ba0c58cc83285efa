"""`convert` and `build`. Files become tables in `sources`, a plan in `plan`, and shards in `run`."""
