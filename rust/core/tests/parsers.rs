//! Datasets from strangers: whatever an index or a manifest says, with its checksums right, reading never panics.

#[path = "../fuzz/exercise.rs"]
mod exercise;

use proptest::prelude::*;

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), cases: 1500, ..Default::default() })]

    #[test]
    fn edited_files_are_read_or_refused(target in 0..3u8, edits in prop::collection::vec(any::<u8>(), 0..16)) {
        exercise::edit_and_read(target, &edits);
    }
}

#[test]
fn the_unedited_dataset_is_read() {
    assert!(exercise::edit_and_read(0, &[]));
}
