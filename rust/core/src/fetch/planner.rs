//! Turns coming samples into hints and reads.

use super::{
    FieldRoutes, Groups, Pages, ROUTES, Ranges, Read, Route, Span, StagedBytes, Staging, list_of, staged::Regions,
    staging::Filler,
};
use crate::{
    Error, Result,
    lookup::Lookup,
    order::Samples,
    sys,
    view::{Location, Pieces, Selection, View, Walk},
};
use std::{
    ops::Range,
    sync::{Arc, atomic::Ordering::SeqCst},
};

/// The most that one read asks for, before alignment.
pub(super) const MAX_READ: u64 = 1 << 20;
/// The same from a remote store, where each has a long wait.
const MAX_REQUEST: u64 = 8 << 20;

pub struct ReadPlanner<'a> {
    view: &'a View,
    /// They may be changed between loads.
    pub routes: Arc<[FieldRoutes]>,
    verify: bool,
    /// What the offsets, lengths and buffers of direct reads are multiples of.
    alignment: u64,
    /// Ranges this close are read together.
    gap: u64,
    staging: &'a Arc<Staging>,
    filler: Filler,
    lists: Vec<Ranges>,
    locations: Vec<Location>,
    pieces: Pieces,
    walk: Walk,
}

impl<'a> ReadPlanner<'a> {
    pub fn new(
        view: &'a View,
        routes: Arc<[FieldRoutes]>,
        verify: bool,
        alignment: u64,
        gap: u64,
        staging: &'a Arc<Staging>,
    ) -> Self {
        let lists = (0..view.slots() * ROUTES).map(|_| Ranges::default()).collect();
        let (filler, locations, pieces, walk) = Default::default();
        Self { view, routes, verify, alignment, gap, staging, filler, lists, locations, pieces, walk }
    }

    /// Notes what these samples read. Mapped bytes are noted only if `mapped` is set.
    ///
    /// Gathering a sample meets the same errors as this does. So only those of a network, which take long to meet, end it.
    pub fn add(&mut self, samples: &Samples, mapped: bool) -> Result<()> {
        let is_remote = self.view.is_remote;
        let go_on = |outcome| match outcome {
            Err(error @ Error::Io { .. }) if is_remote => Err(error),
            _ => Ok(()),
        };
        self.view.map.locations(&samples.indices, &mut self.locations);
        if let failure @ Err(_) = self.view.pieces(&self.locations, &mut self.pieces) {
            return go_on(failure);
        }
        for (selections, routes) in self.view.selections.iter().zip(&*self.routes) {
            for (sample, (&location, &index)) in self.locations.iter().zip(&samples.indices).enumerate() {
                let selection = &selections[location.leaf as usize];
                let (route, _) = routes.of(index, selection.slot);
                if !(selection.reads() && (mapped || route != Route::Mapped)) {
                    continue;
                }
                let mut add = |selection: &Selection, range| {
                    let verify = self.verify || selection.has_images;
                    let (_, list) = routes.of(index, selection.slot);
                    self.lists[list].add(if verify { selection.column().whole_strides(range) } else { range });
                };
                if selection.packed.is_none() {
                    let draw = samples.draw(sample);
                    go_on(selection.stored_ranges(location, draw, &mut self.walk, |range| add(selection, range)))?;
                    continue;
                }
                for piece in self.pieces.of(sample) {
                    let selection = &selections[piece.location.leaf as usize];
                    let found = |range| add(selection, range);
                    go_on(selection.piece(piece).and_then(|range| selection.column().stored(range, found)))?;
                }
            }
        }
        Ok(())
    }

    /// Asks the kernel for the mapped bytes noted so far, or else adds them to `pages`. Returns whether there were any.
    pub fn hint(&mut self, mut pages: Option<&mut Pages<'a>>) -> bool {
        let mut any = false;
        for (slot, list) in self.lists.iter_mut().step_by(ROUTES).enumerate().filter(|(_, list)| !list.is_empty()) {
            let column = self.view.slot(slot).column();
            let pieces = list.drain().flat_map(|range| column.split(range));
            for_each_group(pieces, self.gap, u64::MAX, |extent, group| {
                let extent = &column.extents[extent];
                if let Ok(Some(map)) = column.store.map(extent.file as usize) {
                    let (start, end) = (extent.offset + group[0].start, extent.offset + group[group.len() - 1].end);
                    match &mut pages {
                        Some(pages) => pages.add(map, start as usize..end as usize),
                        None => sys::will_need(map, start as usize..end as usize),
                    }
                }
            });
            any = true;
        }
        any
    }

    /// Finds room for the other bytes noted, waiting for it if need be, and starts their reads.
    pub fn stage(&mut self, groups: &mut Groups) -> StagedBytes {
        let (routes, progress) = (self.routes.clone(), Arc::default());
        let mut load = StagedBytes { routes, lists: Vec::new(), chunks: Vec::new(), progress };
        let (mut lists, block) = (std::mem::take(&mut self.lists), self.alignment.max(sys::page_size() as u64));
        for (number, list) in lists.iter_mut().enumerate() {
            let (selection, route) = list_of(self.view, number);
            let mut regions = Vec::new();
            if !list.is_empty() {
                let column = selection.column();
                let most =
                    if column.store.is_remote() { MAX_REQUEST.min(self.staging.chunk as u64 / 2) } else { MAX_READ };
                let pieces = list.drain().flat_map(|range| column.split(range)).flat_map(|(extent, offsets)| {
                    in_reads(offsets, column.extents[extent].offset, block, most).map(move |offsets| (extent, offsets))
                });
                for_each_group(pieces, self.gap, most, |extent, group| {
                    if let Some(read) = self.place(selection, route, extent, group, &mut load, &mut regions) {
                        load.progress.pending.fetch_add(1, SeqCst);
                        groups.add(read);
                    }
                });
            }
            let (starts, places): (Vec<_>, Vec<_>) = regions.into_iter().unzip();
            load.lists.push(if places.is_empty() {
                Regions::default()
            } else {
                Regions { starts: Lookup::new(starts), places }
            });
        }
        groups.flush();
        self.lists = lists;
        load
    }

    /// The bytes noted and their ranges, both counted again where they overlap.
    pub fn noted(&self) -> (u64, u64) {
        self.lists.iter().fold((0, 0), |(bytes, ranges), list| (bytes + list.bytes(), ranges + list.len() as u64))
    }

    /// Gives up the other bytes noted, for someone else to read: by list, ascending addresses within one extent each.
    pub fn take_pieces(&mut self, longest: u64) -> Vec<Vec<Range<u64>>> {
        let lists = self.lists.iter_mut().enumerate().map(|(number, list)| {
            let (column, mut pieces) = (list_of(self.view, number).0.column(), Vec::with_capacity(list.len()));
            for (extent, offsets) in list.drain().flat_map(|range| column.split(range)) {
                let base = column.addresses(extent).start;
                pieces.extend(in_reads(base + offsets.start..base + offsets.end, 0, 1, longest));
            }
            pieces
        });
        lists.collect()
    }

    /// Plans one read of `group`, which are offsets in an extent. If it would bring much that is not wanted, only the
    /// wanted pieces are kept, so that staging never holds much more than the samples.
    fn place(
        &mut self,
        selection: &Selection,
        route: Route,
        extent: usize,
        group: &[Range<u64>],
        load: &mut StagedBytes,
        regions: &mut Vec<(u64, (*const u8, usize))>,
    ) -> Option<Read> {
        let (column, first, last) = (selection.column(), group[0].start, group[group.len() - 1].end);
        let (address, span) =
            (column.addresses(extent).start, Span::new(selection, route, extent, first..last, self.alignment));
        let within = |at: u64| (column.extents[extent].offset + at - span.offset) as usize;
        let wanted = group.iter().map(|piece| (piece.end - piece.start) as usize).sum::<usize>();
        let mut pieces = Vec::new();
        let target = if span.len <= wanted + wanted / 4 {
            let target = self.filler.allocate(self.staging, span.len, span.alignment.max(64), &mut load.chunks)?;
            regions.push((address + first, (target.wrapping_add(within(first)).cast_const(), (last - first) as usize)));
            target
        } else {
            let target = self.filler.allocate(self.staging, wanted, 1, &mut load.chunks)?;
            let mut start = target.cast_const();
            for piece in group {
                pieces.push(within(piece.start)..within(piece.end));
                regions.push((address + piece.start, (start, (piece.end - piece.start) as usize)));
                start = start.wrapping_add((piece.end - piece.start) as usize);
            }
            target
        };
        let chunk = load.chunks.last()?.clone();
        let target = target.addr() - chunk.start().addr();
        Some(Read { span, chunk, target, pieces, progress: load.progress.clone() })
    }
}

/// Cuts offsets in an extent, which starts at `base` in its file, so that no piece is longer than `most`. The cuts
/// fall on multiples of `block` in the file, so that none is read twice.
fn in_reads(mut offsets: Range<u64>, base: u64, block: u64, most: u64) -> impl Iterator<Item = Range<u64>> {
    std::iter::from_fn(move || {
        let boundary = (base + offsets.start + most) / block * block - base;
        let end = offsets.end.min(boundary);
        (!offsets.is_empty()).then(|| std::mem::replace(&mut offsets.start, end)..end)
    })
}

/// Gathers ascending pieces into groups that share an extent, have no hole over `gap` and span at most `span`.
fn for_each_group(
    pieces: impl Iterator<Item = (usize, Range<u64>)>,
    gap: u64,
    span: u64,
    mut visit: impl FnMut(usize, &[Range<u64>]),
) {
    let (mut current, mut group) = (0, Vec::<Range<u64>>::new());
    for (extent, piece) in pieces {
        if let Some(last) = group.last()
            && (extent != current || piece.start - last.end > gap || piece.end - group[0].start > span)
        {
            visit(current, &group);
            group.clear();
        }
        current = extent;
        group.push(piece);
    }
    if !group.is_empty() {
        visit(current, &group);
    }
}
