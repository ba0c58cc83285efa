"""From a view and its transforms to filled buffers, on the calling thread or through Rust's pipeline."""
