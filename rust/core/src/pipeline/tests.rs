use super::*;
use crate::{
    order::{Shuffle, Tail},
    view::IndexMap,
};

/// A pipeline whose samples have no fields.
fn without_fields() -> Pipeline {
    let gatherer = Gatherer::new(Arc::new(IndexMap::rows(10)), Vec::new(), &Default::default(), false).unwrap();
    let order = Order {
        samples: 10,
        epoch_size: 10,
        seed: 0,
        shuffle: Shuffle::None,
        batch: 2,
        tail: Tail::Even,
        rank: 0,
        ranks: 1,
    };
    let settings = Settings {
        workers: 2,
        consumer_helps: false,
        piece: u64::MAX,
        whole_pages: false,
        routes: Arc::default(),
        readers: 1,
        staging: 0,
        load_samples: 1,
        lookahead: 1,
        alignment: 512,
        gap: 0,
        warm_up: None,
        sweep: None,
    };
    Pipeline::start(Arc::new(gatherer), order, 0, Vec::new(), Share::WHOLE, settings, Arc::default()).unwrap()
}

#[test]
fn a_panic_with_the_lock_held_is_reported_and_ends_the_other_threads() {
    let (pipeline, (token, alive)) = (without_fields(), crossbeam_channel::bounded(0));
    let panics = |threads: &Threads| {
        let _queue = threads.shared.lock();
        panic!("on purpose");
    };
    Threads::new(pipeline.shared.clone(), token).spawn("panics", panics).unwrap();
    for threads in [&alive, &pipeline.alive] {
        assert_eq!(threads.recv_timeout(Duration::from_secs(60)), Err(RecvTimeoutError::Disconnected));
    }
    assert!(matches!(pipeline.poll(), Status::Broken(Error::Bug(text)) if text == "on purpose"));
}
