"""`Loader`: which samples each rank gets, where it stands, and how batches reach the device."""
