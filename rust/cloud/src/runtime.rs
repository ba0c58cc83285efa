//! The threads that carry requests. A forked child has none of them, so it starts its own.

use once_cell::race::OnceBox;
use shardfeed_core::{Process, waiting};
use std::{convert::Infallible, io, num::NonZero, pin::pin, thread};
use tokio::{
    runtime::{Builder, Runtime},
    time::timeout,
};

/// Each can decrypt about 1 GB a second.
const MOST_THREADS: usize = 8;

/// A value that each process makes for itself. An inherited one is never touched, since it may be locked.
pub struct PerProcess<T>(OnceBox<Link<T>>);

struct Link<T> {
    process: Process,
    value: Option<T>,
    child: PerProcess<T>,
}

impl<T> PerProcess<T> {
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    pub fn get_or_try<E>(&self, make: impl Fn() -> Result<T, E>) -> Result<&T, E> {
        let link = || Ok(Box::new(Link { process: Process::current(), value: Some(make()?), child: Self::new() }));
        let link = self.0.get_or_try_init(link)?;
        match &link.value {
            Some(value) if link.process.is_current() => Ok(value),
            _ => link.child.get_or_try(make),
        }
    }

    pub fn get(&self) -> &T
    where
        T: Default,
    {
        let Ok(value) = self.get_or_try(|| Ok::<_, Infallible>(T::default()));
        value
    }
}

impl<T> Drop for Link<T> {
    fn drop(&mut self) {
        if !self.process.is_current() {
            std::mem::forget(self.value.take());
        }
    }
}

pub fn runtime() -> io::Result<&'static Runtime> {
    static RUNTIME: PerProcess<Runtime> = PerProcess::new();
    RUNTIME.get_or_try(|| {
        let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS);
        Builder::new_multi_thread().worker_threads(threads).thread_name("sf-network").enable_all().build()
    })
}

/// Waits for `work` on this thread, for as long as anyone wants its result.
pub fn wait<T, E: Into<io::Error>>(work: impl Future<Output = Result<T, E>>) -> io::Result<T> {
    let (runtime, mut work) = (runtime()?, pin!(work));
    loop {
        if let Ok(outcome) = runtime.block_on(async { timeout(waiting::POLL, &mut work).await }) {
            return outcome.map_err(Into::into);
        }
        waiting::check().map_err(io::Error::other)?;
    }
}
