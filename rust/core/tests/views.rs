//! Views that were built in a loop.

use shardfeed_core::view::IndexMap;
use std::sync::Arc;

#[test]
fn a_very_deep_map_is_read_and_dropped_on_a_small_stack() {
    const DEPTH: u64 = 100_000;
    let work = || {
        let part = Arc::new(IndexMap::rows(2));
        let mut map = part.clone();
        for _ in 0..DEPTH {
            let joined = Arc::new(IndexMap::concat(vec![map, part.clone()]).unwrap());
            let len = joined.len;
            map = Arc::new(IndexMap::runs(joined, vec![0], vec![len], 1).unwrap());
        }
        let mut places = Vec::new();
        map.locations(&[1, 6, 2 * DEPTH + 1], &mut places);
        places.iter().map(|place| (u64::from(place.leaf), place.row)).collect::<Vec<_>>()
    };
    let found = std::thread::Builder::new().stack_size(128 << 10).spawn(work).unwrap().join().unwrap();
    assert_eq!(found, [(0, 1), (3, 0), (DEPTH, 1)]);
}
