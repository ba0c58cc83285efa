//! The bytes of a file that one read asks for.

use super::Route;
use crate::{store::Store, view::Selection};
use std::{ops::Range, sync::Arc};

/// Direct reads from this size on are of whole pages, which makes them a tenth faster.
const LARGE: u64 = 64 << 10;
pub(super) const PAGE: u64 = 4096;

pub struct Span {
    pub(super) store: Arc<Store>,
    pub(super) file: usize,
    pub(super) route: Route,
    pub(super) offset: u64,
    pub len: usize,
    /// Less than `len` where that was rounded up, perhaps past the end of the file.
    pub(super) needed: usize,
    /// What its offset, its length and its buffer are multiples of.
    pub(super) alignment: usize,
}

/// A store's address, a file's number, and whether it is opened for direct reads.
pub(super) type Key = (usize, usize, bool);

impl Span {
    /// For some offsets in an extent of the selection's column. A direct read is widened to multiples of `alignment`.
    pub fn new(selection: &Selection, route: Route, extent: usize, offsets: Range<u64>, alignment: u64) -> Self {
        let extent = &selection.column().extents[extent];
        let alignment = match route {
            Route::Direct if offsets.end - offsets.start >= LARGE => alignment.max(PAGE),
            Route::Direct => alignment,
            _ => 1,
        };
        let end = extent.offset + offsets.end;
        let offset = (extent.offset + offsets.start) / alignment * alignment;
        let (len, needed) = ((end.next_multiple_of(alignment) - offset) as usize, (end - offset) as usize);
        Self {
            store: selection.store.clone(),
            file: extent.file as usize,
            route,
            offset,
            len,
            needed,
            alignment: alignment as usize,
        }
    }

    pub(super) fn key(&self) -> Key {
        (Arc::as_ptr(&self.store) as usize, self.file, self.route == Route::Direct)
    }
}
