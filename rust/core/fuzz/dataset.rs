//! The first byte picks the manifest, the index or the shard, and the rest edits it.
#![no_main]

mod exercise;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [target, edits @ ..] = data {
        exercise::edit_and_read(*target, edits);
    }
});
