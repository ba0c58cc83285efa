//! Lays documents into rows of one length. A row is then a list of *pieces* of documents.

use super::{IndexMap, Location, Selection, bins::Bins};
use crate::{
    Error, Result,
    error::require,
    format::MAX_ROWS,
    hash::{self, Purpose},
    lookup::Lookup,
    order::Permutation,
    store::Store,
};
use std::{ops::Range, sync::Arc};

/// Documents are measured so many at a time.
const MEASURED: u64 = 1024;

/// Where one leaf has its documents. Their length is that of the first axis.
#[derive(Clone)]
pub struct DocumentSource {
    /// The leaf's dataset.
    pub store: Arc<Store>,
    /// The number of the stored field.
    pub column: usize,
    /// How many rows after a sample's own its document lies.
    pub first_row: i64,
}

/// All that decides the rows, apart from the documents.
#[derive(Clone, Copy)]
pub struct PackOptions {
    /// The length of a row.
    pub length: u64,
    /// Whether only a document that is longer than a row is split.
    pub whole: bool,
    /// Whether each document is followed by one more element.
    pub eos: bool,
    /// Permutes the documents first.
    pub seed: Option<u64>,
}

/// Some documents, and which of them lie in which row.
pub struct Packing {
    documents: Documents,
    plan: Plan,
    pub(crate) length: u64,
    /// The number of rows.
    pub rows: u64,
    /// The number of stored datasets that the documents come from.
    pub leaves: u32,
}

enum Plan {
    /// Where each document starts when all lie end to end, and where the last ends.
    Stream(Lookup, u64),
    Whole(Bins),
}

/// What a field of a packed row holds.
#[derive(Clone)]
pub enum Filling {
    /// A stored field's values.
    Values {
        /// The element that follows each document, if one does.
        eos: Vec<u8>,
        /// The element that fills out the row.
        pad: Vec<u8>,
    },
    /// Each place's number within its piece, and 0 in padding.
    Positions,
    /// The number of each place's piece from 1, and 0 in padding.
    Segments,
}

/// One field of packed rows.
#[derive(Clone)]
pub struct Packed {
    /// All the packed fields of a leaf have the same.
    pub packing: Arc<Packing>,
    /// What it holds.
    pub filling: Filling,
}

/// Consecutive places of a row that come from one document. It is never empty.
#[derive(Clone, Debug)]
pub struct Piece {
    /// The document's.
    pub location: Location,
    /// The indices that it takes on the document's first axis.
    pub indices: Range<u64>,
    /// Whether the document's `eos` follows them.
    pub has_eos: bool,
}

impl Piece {
    pub(crate) fn places(&self) -> u64 {
        self.indices.end - self.indices.start + u64::from(self.has_eos)
    }
}

/// The pieces of some samples. One that is not packed has none.
#[derive(Default)]
pub struct Pieces {
    list: Vec<Piece>,
    /// For each sample, where its pieces end in the list.
    ends: Vec<usize>,
    found: Found,
}

/// Some documents: their numbers in the packing's order, their locations, and their lengths with any `eos`.
#[derive(Default)]
struct Found {
    numbers: Vec<u64>,
    locations: Vec<Location>,
    lengths: Vec<u64>,
}

struct Documents {
    map: Arc<IndexMap>,
    /// By leaf.
    selections: Vec<Selection>,
    order: Option<Permutation>,
    eos: u64,
}

impl Documents {
    /// Sets the locations from the numbers, which it uses up.
    fn locate(&self, found: &mut Found) {
        self.order.iter().for_each(|order| order.apply(&mut found.numbers));
        self.map.locations(&found.numbers, &mut found.locations);
    }

    /// Sets the lengths from the locations.
    fn measure(&self, found: &mut Found) -> Result<()> {
        found.lengths.clear();
        for run in found.locations.chunk_by(|one, next| one.leaf == next.leaf) {
            self.selections[run[0].leaf as usize].lengths(run, &mut found.lengths)?;
        }
        found.lengths.iter_mut().for_each(|length| *length += self.eos);
        Ok(())
    }

    /// Calls `visit` with the length of each document in turn. Returns their sum.
    fn each_length(&self, mut visit: impl FnMut(u64)) -> Result<u64> {
        let (mut found, mut total) = (Found::default(), 0u64);
        for first in (0..self.map.len).step_by(MEASURED as usize) {
            found.numbers.clear();
            found.numbers.extend(first..self.map.len.min(first + MEASURED));
            self.locate(&mut found);
            self.measure(&mut found)?;
            total = total.saturating_add(found.lengths.iter().sum());
            if total > MAX_ROWS {
                return Err(Error::Invalid("documents cannot be longer than 2^62 together".into()));
            }
            found.lengths.iter().copied().for_each(&mut visit);
        }
        Ok(total)
    }

    /// These places of a document that is `length` long with its `eos`.
    fn piece(&self, location: Location, places: Range<u64>, length: u64) -> Piece {
        let end = places.end.min(length - self.eos);
        Piece { location, indices: places.start..end, has_eos: end < places.end }
    }
}

impl Packing {
    /// The samples of `map` are the documents, with a source for each leaf. It reads their lengths, and no values.
    pub fn new(map: Arc<IndexMap>, sources: Vec<DocumentSource>, options: PackOptions) -> Result<Self> {
        let (PackOptions { length, whole, eos, seed }, count, leaves) = (options, map.len, map.leaves);
        require!(
            count < u32::MAX.into(),
            "cannot pack {count} documents at once. Pack parts of them, and concat those."
        );
        require!((1..=u32::MAX.into()).contains(&length), "a row cannot be {length} long");
        require!(sources.len() == leaves as usize, "documents need a source for each leaf");
        let select = |source: DocumentSource| Selection::new(source.store, source.column, source.first_row, 1, None);
        let selections = sources.into_iter().map(select).collect::<Result<Vec<_>>>()?;
        require!(selections.iter().all(Selection::can_be_packed), "a field cannot be packed");
        let order = seed.map(|seed| Permutation::new(count, hash::key(Purpose::Documents, &[seed])));
        let documents = Documents { map, selections, order, eos: eos.into() };

        let (rows, plan) = if whole {
            let mut builder = Bins::builder(length);
            documents.each_length(|each| builder.add(each))?;
            let bins = builder.finish();
            (bins.rows, Plan::Whole(bins))
        } else {
            let (mut starts, mut at) = (Vec::with_capacity(count as usize + 1), 0);
            let total = documents.each_length(|each| {
                starts.push(at);
                at += each;
            })?;
            (total.div_ceil(length), Plan::Stream(Lookup::compact(starts), total))
        };
        Ok(Self { documents, plan, length, rows, leaves })
    }

    /// Adds the pieces of some rows, which must be in range. Each location has the number of the first leaf.
    ///
    /// Every step is taken for all rows before the next, so that their cache misses overlap.
    pub fn add_pieces(&self, rows: &[Location], pieces: &mut Pieces) -> Result<()> {
        let before = pieces.list.len();
        pieces.found.numbers.clear();
        match &self.plan {
            Plan::Stream(starts, total) => self.cut_stream(starts, *total, rows, pieces),
            Plan::Whole(bins) => self.open_bins(bins, rows, pieces)?,
        }
        pieces.list[before..].iter_mut().for_each(|piece| piece.location.leaf += rows[0].leaf);
        Ok(())
    }

    fn cut_stream(&self, starts: &Lookup, total: u64, rows: &[Location], Pieces { list, ends, found }: &mut Pieces) {
        let before = list.len();
        for Location { row, .. } in rows {
            let (mut at, end) = (row * self.length, total.min((row + 1) * self.length));
            let mut number = starts.find(at);
            while at < end {
                let whole = starts.start(number)..starts.start(number + 1).min(total);
                if at < whole.end {
                    let places = at - whole.start..end.min(whole.end) - whole.start;
                    list.push(self.documents.piece(Location::default(), places, whole.end - whole.start));
                    found.numbers.push(number as u64);
                }
                (at, number) = (whole.end, number + 1);
            }
            ends.push(list.len());
        }
        self.documents.locate(found);
        list[before..].iter_mut().zip(&found.locations).for_each(|(piece, &location)| piece.location = location);
    }

    fn open_bins(&self, bins: &Bins, rows: &[Location], Pieces { list, ends, found }: &mut Pieces) -> Result<()> {
        let opened: Vec<_> = rows.iter().map(|location| bins.find(location.row)).collect();
        found.numbers.extend(opened.iter().flat_map(|(members, _)| members.iter().map(|&number| u64::from(number))));
        self.documents.locate(found);
        self.documents.measure(found)?;
        let mut first = 0;
        for (members, row) in opened {
            let lengths = &found.lengths[first..first + members.len()];
            bins.each_piece(lengths, row, |member, places| {
                list.push(self.documents.piece(found.locations[first + member], places, lengths[member]));
            });
            ends.push(list.len());
            first += members.len();
        }
        Ok(())
    }
}

impl Pieces {
    pub(super) fn clear(&mut self) {
        self.list.clear();
        self.ends.clear();
    }

    /// Adds samples that are not packed.
    pub(super) fn skip(&mut self, samples: usize) {
        self.ends.resize(self.ends.len() + samples, self.list.len());
    }

    /// Those of the sample with this number.
    pub fn of(&self, sample: usize) -> &[Piece] {
        &self.list[self.range(sample)]
    }

    /// Where a sample's pieces lie in [`Self::all`].
    pub(crate) fn range(&self, sample: usize) -> Range<usize> {
        sample.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[sample]
    }

    pub(crate) fn all(&self) -> &[Piece] {
        &self.list
    }
}
