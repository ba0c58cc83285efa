//! The first byte picks the records of blocks, their tables or their bytes, and the rest edits those.
#![no_main]

mod edited_blocks;
#[allow(dead_code)]
mod exercise;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let [target, edits @ ..] = data {
        edited_blocks::edit_and_read(*target, edits);
    }
});
