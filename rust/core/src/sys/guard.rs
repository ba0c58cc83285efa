//! Survives SIGBUS in mapped files, which Linux sends when a file was cut short or its disk fails.
//!
//! The handler replaces the whole mapping by zeros and marks it lost. The copy that faulted then runs to its end, and
//! its caller must check [`MapGuard::is_lost`] before using the result. Any other SIGBUS goes to the handler that
//! was there before ours.
#![allow(unsafe_code)]

use libc::{SIGBUS, c_int, c_void, sigaction, siginfo_t};
use std::{
    mem::zeroed,
    ptr::null_mut,
    sync::atomic::{AtomicBool, AtomicI32, AtomicUsize, Ordering::SeqCst},
};

struct Slot {
    start: AtomicUsize,
    /// 0 while the slot is not in force.
    len: AtomicUsize,
    lost: AtomicBool,
}

const SLOTS: usize = 1 << 15;
static MAPPINGS: [Slot; SLOTS] =
    [const { Slot { start: AtomicUsize::new(0), len: AtomicUsize::new(0), lost: AtomicBool::new(false) } }; SLOTS];
static NEXT: AtomicUsize = AtomicUsize::new(0);
static LOST: AtomicUsize = AtomicUsize::new(0);
static PREVIOUS: (AtomicUsize, AtomicI32) = (AtomicUsize::new(libc::SIG_DFL), AtomicI32::new(0));

/// Watches one mapping, and must be dropped before it is unmapped.
pub struct MapGuard(&'static Slot);

impl MapGuard {
    /// Returns `None` if too many are watched already.
    pub fn new(map: &[u8]) -> Option<Self> {
        let mut slots = (0..SLOTS).map(|_| &MAPPINGS[NEXT.fetch_add(1, SeqCst) % SLOTS]);
        let slot = slots.find(|slot| slot.start.compare_exchange(0, map.as_ptr() as usize, SeqCst, SeqCst).is_ok())?;
        slot.len.store(map.len(), SeqCst);
        Some(Self(slot))
    }

    pub fn is_lost(&self) -> bool {
        self.0.lost.load(SeqCst)
    }

    /// Whether any live mapping is lost.
    pub fn any_lost() -> bool {
        LOST.load(SeqCst) > 0
    }

    /// Installs the handler, unless it is in place. Others, such as Python's `faulthandler`, may have replaced it.
    pub fn arm() {
        let ours = handle as *const () as usize;
        // SAFETY: all zeros is a valid `sigaction`, and `handle` has the signature that SA_SIGINFO asks for.
        unsafe {
            let mut action: sigaction = zeroed();
            if libc::sigaction(SIGBUS, null_mut(), &mut action) == 0 && action.sa_sigaction != ours {
                PREVIOUS.1.store(action.sa_flags, SeqCst);
                PREVIOUS.0.store(action.sa_sigaction, SeqCst);
                (action.sa_sigaction, action.sa_flags) = (ours, libc::SA_SIGINFO | libc::SA_ONSTACK);
                libc::sigaction(SIGBUS, &action, null_mut());
            }
        }
    }
}

impl Drop for MapGuard {
    fn drop(&mut self) {
        self.0.len.store(0, SeqCst);
        LOST.fetch_sub(self.0.lost.swap(false, SeqCst).into(), SeqCst);
        self.0.start.store(0, SeqCst);
    }
}

/// Uses only atomics and system calls, as a signal handler must.
extern "C" fn handle(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `info`. A positive code means a fault, for which the address is set.
    let address = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr() as usize) };
    for slot in &MAPPINGS {
        let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
        if address.is_some_and(|address| address.wrapping_sub(start) < len) && slot.start.load(SeqCst) == start {
            // Counted first: whoever sees the zeros must also see the count.
            LOST.fetch_add(1, SeqCst);
            LOST.fetch_sub(slot.lost.swap(true, SeqCst).into(), SeqCst);
            let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: this range is our own mapping, which the faulting thread is keeping alive.
            if unsafe { libc::mmap(start as _, len, libc::PROT_READ, flags, -1, 0) } != libc::MAP_FAILED {
                return;
            }
        }
    }
    // The earlier handler gets one turn, so that two that hand over to each other still come to an end.
    // SAFETY: these are the handler and flags that `sigaction` gave. A fault repeats on return; a sent signal does not.
    unsafe {
        let mut action: sigaction = zeroed();
        (action.sa_sigaction, action.sa_flags) = (PREVIOUS.0.swap(libc::SIG_DFL, SeqCst), PREVIOUS.1.load(SeqCst));
        libc::sigaction(SIGBUS, &action, null_mut());
        if address.is_none() {
            libc::raise(SIGBUS);
        }
    }
}
