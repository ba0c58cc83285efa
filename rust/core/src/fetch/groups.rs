//! Hands reads to the reading threads. Small direct ones go in groups, which saves most of their context switches.

use super::{Read, Route};
use crossbeam_channel::Sender;

/// The most reads in a group.
pub(super) const GROUP: usize = 16;
/// The most bytes in each read of a group of several.
pub const SMALL_DIRECT_READ: usize = 32 << 10;

pub struct Groups {
    queue: Sender<Vec<Read>>,
    unsent: Vec<Read>,
    /// The files that the unsent reads need, and the most that a thread may hold open.
    files: usize,
    most_files: usize,
}

impl Groups {
    pub fn new(queue: Sender<Vec<Read>>, most_files: usize) -> Self {
        Self { queue, unsent: Vec::new(), files: 0, most_files }
    }

    pub(super) fn add(&mut self, read: Read) {
        let alone = read.span.route != Route::Direct || read.span.len > SMALL_DIRECT_READ;
        let other_file = self.unsent.last().is_none_or(|last| last.span.key() != read.span.key());
        if alone || (other_file && self.files >= self.most_files) {
            self.flush();
        }
        self.files += usize::from(other_file);
        self.unsent.push(read);
        if alone || self.unsent.len() == GROUP {
            self.flush();
        }
    }

    /// Must follow the last read of each load.
    pub(super) fn flush(&mut self) {
        if !self.unsent.is_empty() {
            let _ = self.queue.send(std::mem::take(&mut self.unsent));
        }
        self.files = 0;
    }
}
