//! Loads mapped data a huge page at a time. For data that will all be read and all stay in memory, this takes a
//! twentieth of the CPU time that exact hints do, and the huge pages make every later epoch faster.

use crate::{memory::HUGE_PAGE, sys};
use memmap2::Mmap;
use std::{
    collections::HashSet,
    ops::Range,
    sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    thread,
};

const THREADS: usize = 8;

#[derive(Default)]
pub struct Pages<'a> {
    wanted: Vec<(&'a Mmap, usize)>,
    /// The addresses of pages asked for lately.
    asked: HashSet<usize>,
}

impl<'a> Pages<'a> {
    pub(super) fn add(&mut self, map: &'a Mmap, range: Range<usize>) {
        for page in (range.start / HUGE_PAGE * HUGE_PAGE..range.end).step_by(HUGE_PAGE) {
            if self.asked.insert(map.as_ptr() as usize + page) {
                self.wanted.push((map, page));
            }
        }
    }

    /// Pages may be evicted while no one asks for them.
    pub fn forget(&mut self) {
        self.asked.clear();
    }

    /// Loads the pages added since the last call, in order, until `stopped`. Returns the bytes read from disk.
    pub fn load(&mut self, stopped: impl Fn() -> bool + Sync) -> u64 {
        let (next, read) = (AtomicUsize::new(0), AtomicU64::new(0));
        let work = || {
            let before = sys::usage().disk_bytes;
            while let Some(&(map, page)) = self.wanted.get(next.fetch_add(1, Relaxed)).filter(|_| !stopped()) {
                sys::populate(map, page..map.len().min(page + HUGE_PAGE));
            }
            read.fetch_add(sys::usage().disk_bytes - before, Relaxed);
        };
        thread::scope(|scope| {
            for _ in 1..THREADS.min(self.wanted.len()) {
                let _ = thread::Builder::new().name("sf-load".into()).spawn_scoped(scope, work);
            }
            work();
        });
        self.wanted.clear();
        read.into_inner()
    }
}
