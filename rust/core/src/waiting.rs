//! Waiting for a network: many requests at a time, and no longer than anyone wants the answer.

use crate::{Error, Result, error::catch_panic};
use crossbeam_channel::RecvTimeoutError;
use once_cell::race::OnceBox;
use std::{
    cell::OnceCell,
    io::ErrorKind,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

/// How often a thread that waits should call [`check`].
pub const POLL: Duration = Duration::from_millis(100);
/// The requests that [`for_each`] makes at a time.
const THREADS: usize = 32;

static INTERRUPTED: OnceBox<fn() -> bool> = OnceBox::new();

thread_local! {
    static STOPPED: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() };
}

/// Sets what tells a thread that is not this crate's to give up, as Ctrl-C does.
pub fn on_callers_thread(is_interrupted: fn() -> bool) {
    let _ = INTERRUPTED.set(Box::new(is_interrupted));
}

/// This thread gives up waiting once `stopped` is set.
pub(crate) fn obey(stopped: Arc<AtomicBool>) {
    let _ = STOPPED.with(|cell| cell.set(stopped));
}

/// Fails if no one wants what this thread is waiting for any more.
pub fn check() -> Result<()> {
    let stopped = STOPPED.with(|cell| cell.get().map(|stopped| stopped.load(Relaxed)));
    if !stopped.unwrap_or_else(|| INTERRUPTED.get().is_some_and(|is_interrupted| is_interrupted())) {
        return Ok(());
    }
    Err(Error::Io { message: "the request was cancelled".into(), kind: ErrorKind::Other, code: None })
}

/// Calls `work` with each item, on many threads. The first failure stops the rest.
pub fn for_each<T: Send>(items: Vec<T>, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    if items.len() < 2 {
        return items.into_iter().try_for_each(work);
    }
    let (threads, items, stopped) =
        (items.len().min(THREADS), Mutex::new(items.into_iter()), Arc::<AtomicBool>::default());
    let drain =
        || std::iter::from_fn(|| items.lock().unwrap().next().filter(|_| !stopped.load(Relaxed))).try_for_each(&work);
    let mut outcome = Ok(());
    thread::scope(|scope| {
        let (sender, outcomes) = crossbeam_channel::unbounded();
        for sender in vec![sender; threads] {
            let _ = thread::Builder::new().name("sf-read".into()).spawn_scoped(scope, || {
                let sender = sender;
                obey(Arc::clone(&stopped));
                let _ = sender.send(catch_panic(drain).flatten());
            });
        }
        let mut checked = Instant::now();
        loop {
            match outcomes.recv_timeout(POLL) {
                Ok(ended) if outcome.is_ok() => outcome = ended,
                Err(RecvTimeoutError::Disconnected) => break,
                _ => {}
            }
            if outcome.is_ok() && checked.elapsed() >= POLL {
                (outcome, checked) = (check(), Instant::now());
            }
            stopped.store(outcome.is_err(), Relaxed);
        }
    });
    // Anything is left only if no thread could be started.
    outcome.and_then(|()| drain())
}
