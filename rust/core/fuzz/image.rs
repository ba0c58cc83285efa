//! The first seven bytes pick an image and what is asked of it, and the rest edits it.
#![no_main]

mod edited_image;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Some((&choices, edits)) = data.split_first_chunk() {
        edited_image::edit_and_decode(choices, edits);
    }
});
