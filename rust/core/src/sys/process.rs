//! Tells a forked child from the process that made a value. Unlike a process id, this costs no system call, and a
//! descendant never comes to have its ancestor's.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Grows in the child at each fork, and never changes otherwise.
static FORKS: AtomicUsize = AtomicUsize::new(0);

/// The process in which this value was made.
#[derive(Clone, Copy)]
pub struct Process(usize);

impl Process {
    /// The calling process.
    pub fn current() -> Self {
        #[cfg(unix)]
        count_forks();
        Self(FORKS.load(Relaxed))
    }

    /// It differs from that of every ancestor, and is never 0.
    pub(crate) fn number(self) -> usize {
        self.0 + 1
    }

    /// False in a process that inherited this value.
    pub fn is_current(self) -> bool {
        self.0 == FORKS.load(Relaxed)
    }
}

/// Takes no lock, which a fork might leave held. Threads that race here only make each fork count twice.
#[cfg(unix)]
fn count_forks() {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    static COUNTING: AtomicBool = AtomicBool::new(false);
    extern "C" fn in_child() {
        FORKS.fetch_add(1, Relaxed);
    }
    // SAFETY: the handler only adds to an atomic, which is allowed in the child of a process with threads.
    if !COUNTING.load(SeqCst) && unsafe { libc::pthread_atfork(None, None, Some(in_child)) } == 0 {
        COUNTING.store(true, SeqCst);
    }
}
