"""The transforms that users name, and the compiler that turns them into stages for Rust."""
