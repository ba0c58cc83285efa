//! Serves a random order from large reads, by going round and round the stored bytes.
//!
//! A *lap* has a step for each *sector*. Each step opens one more load, reads a sector, and gives every open load what
//! it needs from there. A load is thus complete a lap after it was opened, and the open ones are half full on average:
//! a lap yields twice the memory that it takes.

use super::{
    FieldRoutes, Span, StagedBytes, Staging, SweepShape, list_of,
    staged::Regions,
    staging::{Chunk, Filler},
    stretches::{Piece, PieceList, Stretch, SweepStep},
};
use crate::{lookup::Lookup, view::View};
use std::{collections::VecDeque, ops::Range, sync::Arc};

/// The number of one of a load's lists, and an address in it.
type Point = (usize, u64);

struct OpenLoad {
    /// The tick at which it ends.
    end: u64,
    /// Each has no room until its step.
    pieces: PieceList,
    /// Which of them belong to each list.
    lists: Vec<Range<usize>>,
    filler: Filler,
    chunks: Vec<Arc<Chunk>>,
}

impl OpenLoad {
    fn new(end: u64, wanted: &[Vec<Range<u64>>]) -> Option<Self> {
        let mut pieces = PieceList::new(wanted.iter().map(Vec::len).sum())?;
        for (piece, range) in pieces.pieces().iter_mut().zip(wanted.iter().flatten()) {
            (piece.start, piece.len) = (range.start, (range.end - range.start) as usize);
        }
        let lists = wanted.iter().scan(0, |at, list| Some(std::mem::replace(at, *at + list.len())..*at)).collect();
        Some(Self { end, pieces, lists, filler: Filler::default(), chunks: Vec::new() })
    }
}

pub struct Sweep<'a> {
    view: &'a View,
    routes: Arc<[FieldRoutes]>,
    shape: SweepShape,
    alignment: u64,
    memory: Arc<Staging>,
    /// Where each sector starts, and where the last one ends.
    bounds: Vec<Point>,
    steps: usize,
    open: VecDeque<OpenLoad>,
}

impl<'a> Sweep<'a> {
    pub fn new(view: &'a View, routes: Arc<[FieldRoutes]>, shape: SweepShape, alignment: u64) -> Self {
        let memory = Staging::unbounded(shape.chunk);
        Self { view, routes, shape, alignment, memory, bounds: Vec::new(), steps: 0, open: VecDeque::new() }
    }

    /// Opens the load that has these `pieces` and ends at this tick. Returns the next step and its reads, or `None` if
    /// memory has run out.
    pub fn step(&mut self, end: u64, pieces: Vec<Vec<Range<u64>>>) -> Option<(SweepStep, Vec<Stretch>)> {
        if self.bounds.is_empty() {
            self.bounds = sector_bounds(&pieces, self.shape.sectors);
        }
        self.open.push_back(OpenLoad::new(end, &pieces)?);

        let sector = self.steps % self.shape.sectors;
        let (from, to, mut chunks) = (self.bounds[sector], self.bounds[sector + 1], Vec::new());
        let mut reads = Vec::new();
        for list in from.0..=to.0 {
            let addresses = if list == from.0 { from.1 } else { 0 }..if list == to.0 { to.1 } else { u64::MAX };
            let placed = self.place(list, addresses, &mut chunks)?;
            self.cut_into_reads(list, &placed, &mut reads);
        }
        self.steps += 1;
        let completed = (self.open.len() == self.shape.sectors).then(|| self.complete());
        Some(SweepStep::new(reads, chunks, completed))
    }

    /// Finds room for the pieces of all open loads that start at these addresses. Returns them in ascending order.
    fn place(&mut self, list: usize, addresses: Range<u64>, chunks: &mut Vec<Arc<Chunk>>) -> Option<Vec<Piece>> {
        let mut placed = Vec::new();
        for OpenLoad { pieces, lists, filler, chunks: held, .. } in &mut self.open {
            let pieces = &mut pieces.pieces()[lists[list].clone()];
            let before = |address| pieces.partition_point(|piece| piece.start < address);
            let (within, first_used) = (before(addresses.start)..before(addresses.end), held.len().saturating_sub(1));
            for piece in &mut pieces[within] {
                piece.to = filler.allocate(&self.memory, piece.len, 1, held)?;
                placed.push(*piece);
            }
            chunks.extend_from_slice(&held[first_used..]);
        }
        placed.sort_by_key(|piece| piece.start);
        Some(placed)
    }

    /// The pieces of different loads may overlap.
    fn cut_into_reads(&self, list: usize, mut pieces: &[Piece], reads: &mut Vec<(Span, Vec<Piece>)>) {
        let (selection, route) = list_of(self.view, list);
        let column = selection.column();
        while let Some(first) = pieces.first() {
            let extent = column.extent_at(first.start);
            let Range { start: base, end } = column.addresses(extent);
            let (last, end_of) =
                (end.min(first.start + self.shape.read), |piece: &Piece| piece.start + piece.len as u64);
            let count = pieces.iter().take_while(|piece| end_of(piece) <= last).count();
            let group = pieces.split_off(..count).expect("they were counted");
            let offsets = first.start - base..group.iter().map(end_of).max().expect("a piece fits a read") - base;
            let span = Span::new(selection, route, extent, offsets, self.alignment);
            let in_file = |piece: &Piece| Piece { start: column.extents[extent].offset + piece.start - base, ..*piece };
            reads.push((span, group.iter().map(in_file).collect()));
        }
    }

    fn complete(&mut self) -> (u64, StagedBytes) {
        let OpenLoad { end, mut pieces, lists, chunks, .. } = self.open.pop_front().expect("a lap has a step");
        let lists = lists.into_iter().map(|list| {
            let (starts, places) =
                pieces.pieces()[list].iter().map(|piece| (piece.start, (piece.to.cast_const(), piece.len))).unzip();
            Regions { starts: Lookup::new(starts), places }
        });
        (end, StagedBytes { routes: self.routes.clone(), lists: lists.collect(), chunks, progress: Arc::default() })
    }
}

impl Drop for Sweep<'_> {
    /// The workers may still have a load, which keeps the pool alive.
    fn drop(&mut self) {
        self.memory.limit_to(0);
    }
}

/// Cuts so that each sector has as many of the bytes of one load, which stands for all in a random order.
fn sector_bounds(lists: &[Vec<Range<u64>>], sectors: usize) -> Vec<Point> {
    let pieces = || lists.iter().enumerate().flat_map(|(list, each)| each.iter().map(move |piece| (list, piece)));
    let total: u64 = pieces().map(|(_, piece)| piece.end - piece.start).sum();
    let (mut bounds, mut passed) = (vec![(0, 0)], 0);
    for (list, piece) in pieces() {
        bounds.resize((passed * sectors as u64 / total) as usize + 1, (list, piece.start));
        passed += piece.end - piece.start;
    }
    bounds.resize(sectors + 1, (lists.len() - 1, u64::MAX));
    bounds
}
