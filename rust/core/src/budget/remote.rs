//! The routes of a view that has a remote store. There is no page cache, so what is resident is the process's own.

use super::{Io, MIB, Planner};
use crate::{
    fetch::{FieldRoutes, Route},
    view::View,
};

/// Fields stay in memory up to a hundredth of the data, so that a label does not cost a request; or up to so many bytes.
const SMALL_FIELDS: f64 = 64.0 * MIB;

impl Planner<'_> {
    /// As [`Self::make_resident`] does. A resident field is downloaded whole, however little of it the view takes.
    pub(super) fn download_small_fields(&self, view: &View, room: f64) -> (Vec<FieldRoutes>, Vec<f64>) {
        let mut room = (room / self.ranks()).min(match self.options.io {
            Io::Auto => SMALL_FIELDS.max(self.data_bytes / 100.0),
            Io::Mmap => f64::INFINITY,
            Io::Pread | Io::Direct | Io::Sweep => self.data_bytes / 100.0,
        });
        let mut by_field = vec![FieldRoutes::all(Route::Cached); view.selections.len()];
        let by_group = self.footprint.groups.iter().map(|group| {
            let bytes = view.stored_bytes(group.fields[0]) as f64;
            if bytes > room {
                return 0.0;
            }
            room -= bytes;
            group.fields.iter().for_each(|&field| by_field[field] = FieldRoutes::MAPPED);
            group.bytes
        });
        let by_group = by_group.collect();
        (by_field, by_group)
    }
}
