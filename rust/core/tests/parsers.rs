//! Datasets from strangers: whatever an index, a manifest or an image says, with its checksums right, reading never panics.

#[path = "../fuzz/edited_blocks.rs"]
mod edited_blocks;
#[path = "../fuzz/edited_image.rs"]
mod edited_image;
#[path = "../fuzz/exercise.rs"]
mod exercise;

use proptest::prelude::*;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 1500, ..Default::default() })]

    #[test]
    fn edited_files_are_read_or_refused(target in 0..3u8, edits in prop::collection::vec(any::<u8>(), 0..16)) {
        exercise::edit_and_read(target, &edits);
    }

    #[test]
    fn edited_blocks_are_read_or_refused(target in 0..3u8, edits in prop::collection::vec(any::<u8>(), 0..16)) {
        prop_assert!(edited_blocks::edit_and_read(target, &edits) || edits.len() >= 4);
    }

    #[test]
    fn edited_images_are_decoded_or_refused(file: u8, ends in [0..40u8, 0..40u8, 0..40u8, 0..40u8], edits in prop::collection::vec(any::<u8>(), 0..12)) {
        let is_decoded = edited_image::edit_and_decode([file, 0, 0, ends[0], ends[1], ends[2], ends[3]], &edits);
        prop_assert!(is_decoded || edits.len() >= 4);
    }
}

#[test]
fn the_unedited_dataset_is_read() {
    assert!(exercise::edit_and_read(0, &[]));
}
