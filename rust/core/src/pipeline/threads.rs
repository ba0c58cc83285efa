//! Starts a pipeline's threads.

use super::Shared;
use crate::{
    Error, Result,
    error::catch_panic,
    fetch::{Groups, Stretch, SweepShape},
    memory::Memory,
    sys, waiting,
};
use crossbeam_channel::Sender;
use std::{sync::Arc, thread};

/// The readers may hold as many files again beyond those kept open, and a process may have several loaders.
pub fn files_allowed() -> usize {
    (sys::descriptor_limit() / 10).max(2)
}

/// Each thread has one of these, and may start others.
#[derive(Clone)]
pub struct Threads {
    pub shared: Arc<Shared>,
    _alive: Sender<()>,
}

impl Threads {
    /// `alive` disconnects when the last thread has ended.
    pub fn new(shared: Arc<Shared>, alive: Sender<()>) -> Self {
        Self { shared, _alive: alive }
    }

    pub fn spawn(&self, name: &str, body: impl FnOnce(&Self) + Send + 'static) -> Result<()> {
        let threads = self.clone();
        let started = thread::Builder::new().name(name.into()).spawn(move || {
            waiting::obey(threads.shared.stopped.clone());
            if let Err(error) = catch_panic(|| body(&threads)) {
                threads.shared.stop(Some(error));
            }
        });
        started.map(drop).map_err(|cause| Error::io("start the thread", name.as_ref(), cause))
    }

    /// The threads that make the reads of loads. They end when the result is dropped.
    pub fn spawn_readers(&self) -> Result<Groups> {
        let (sender, receiver) = crossbeam_channel::unbounded();
        let readers = self.shared.settings.readers.min(files_allowed());
        for receiver in vec![receiver; readers] {
            self.spawn("sf-read", move |Self { shared, .. }| {
                let mut aio = None;
                for group in receiver.iter().take_while(|_| !shared.is_stopped()) {
                    if shared.reads.perform(group, &mut aio) {
                        shared.release(shared.lock());
                    }
                }
            })?;
        }
        Ok(Groups::new(sender, files_allowed() / readers))
    }

    /// The same for the reads of a sweep.
    pub fn spawn_sweepers(&self, shape: &SweepShape) -> Result<Sender<Stretch>> {
        let (sender, receiver) = crossbeam_channel::unbounded::<Stretch>();
        for receiver in vec![receiver; shape.readers.min(files_allowed())] {
            let mut buffer = Memory::for_reads(shape.buffer)?;
            self.spawn("sf-sweep", move |Self { shared, .. }| {
                let mut stretches = receiver.iter().take_while(|_| !shared.is_stopped());
                stretches.all(|stretch| stretch.perform(&shared.reads, buffer.bytes_mut()));
            })?;
        }
        Ok(sender)
    }
}
