//! Index arithmetic. Each node knows its length, and is checked against its children's when it is made.

use super::{Packing, RandomSplit};
use crate::{Error, Result, error::require, format::MAX_ROWS, lookup::Lookup, simd};
use std::{mem, slice, sync::Arc};

/// Where a sample is stored.
#[derive(Clone, Copy, Debug, Default)]
pub struct Location {
    /// Its row in its leaf.
    pub row: u64,
    /// Which of the row's windows, in C order.
    pub centre: u64,
    /// The number of its leaf.
    pub leaf: u32,
}

/// Takes a view's indices to locations.
pub struct IndexMap {
    /// The number of samples.
    pub len: u64,
    /// The number of stored datasets that they come from.
    pub leaves: u32,
    node: Node,
}

enum Node {
    Rows,
    /// Runs of evenly spaced indices, one after another.
    Runs {
        inner: Arc<IndexMap>,
        runs: Lookup,
        starts: Vec<u64>,
        step: i64,
    },
    Table {
        inner: Arc<IndexMap>,
        indices: Vec<u64>,
    },
    RandomSplit {
        inner: Arc<IndexMap>,
        pick: RandomSplit,
    },
    Windows {
        inner: Arc<IndexMap>,
        centres: u64,
    },
    /// Each part with the number of its first leaf.
    Concat {
        parts: Vec<(Arc<IndexMap>, u32)>,
        bounds: Lookup,
    },
}

fn too_long() -> Error {
    Error::Invalid("a view cannot have more than 2^62 samples".into())
}

impl IndexMap {
    /// All rows of one stored dataset.
    pub fn rows(len: u64) -> Self {
        Self { len, leaves: 1, node: Node::Rows }
    }

    /// The rows of a packing. Each is located in the first leaf of its documents, by its own number.
    pub fn packed(packing: &Packing) -> Self {
        Self { len: packing.rows, leaves: packing.leaves, node: Node::Rows }
    }

    /// Run `i` is `counts[i]` indices of `inner`, `step` apart, from `starts[i]`.
    pub fn runs(inner: Arc<Self>, starts: Vec<u64>, counts: Vec<u64>, step: i64) -> Result<Self> {
        let fits = |(&start, &count): (&u64, &u64)| {
            let last = i128::from(start) + (i128::from(count) - 1) * i128::from(step);
            count == 0 || (start < inner.len && (0..inner.len.into()).contains(&last))
        };
        require!(starts.len() == counts.len() && starts.iter().zip(&counts).all(fits), "a run is out of range");
        let (runs, len) = Lookup::of_sizes(counts).ok_or_else(too_long)?;
        Ok(Self { len, leaves: inner.leaves, node: Node::Runs { inner, runs, starts, step } })
    }

    /// These indices of `inner`.
    pub fn table(inner: Arc<Self>, indices: Vec<u64>) -> Result<Self> {
        require!(indices.iter().all(|&index| index < inner.len), "an index is out of range");
        Ok(Self { len: indices.len() as u64, leaves: inner.leaves, node: Node::Table { inner, indices } })
    }

    /// `pick` must have been made for the length of `inner`.
    pub fn pick(inner: Arc<Self>, pick: RandomSplit) -> Self {
        Self { len: pick.before(inner.len), leaves: inner.leaves, node: Node::RandomSplit { inner, pick } }
    }

    /// So many samples for each sample of `inner`.
    pub fn windows(inner: Arc<Self>, centres: u64) -> Result<Self> {
        let len = inner.len.checked_mul(centres).filter(|&len| len <= MAX_ROWS).ok_or_else(too_long)?;
        Ok(Self { len, leaves: inner.leaves, node: Node::Windows { inner, centres } })
    }

    /// The samples of these maps, one after another.
    pub fn concat(parts: Vec<Arc<Self>>) -> Result<Self> {
        let (bounds, len) = Lookup::of_sizes(parts.iter().map(|part| part.len)).ok_or_else(too_long)?;
        let mut leaves = 0;
        let numbered = parts.into_iter().map(|part| {
            leaves += part.leaves;
            let first = leaves - part.leaves;
            (part, first)
        });
        let parts = numbered.collect();
        Ok(Self { len, leaves, node: Node::Concat { parts, bounds } })
    }

    /// Sets `locations` to those of `indices`, which must be in range.
    pub fn locations(&self, indices: &[u64], locations: &mut Vec<Location>) {
        locations.clear();
        locations.extend(indices.iter().map(|&row| Location { row, centre: 0, leaf: 0 }));
        self.descend(locations, 1);
    }

    /// Takes `row` from an index of this map to a stored row. Windows further out have used `radix` values of
    /// `centre`.
    ///
    /// It calls itself only to part several locations at a concatenation, so the stack does not grow with the depth.
    fn descend(&self, locations: &mut [Location], mut radix: u64) {
        let mut map = self;
        loop {
            map = match &map.node {
                Node::Rows => return,
                Node::Runs { inner, runs, starts, step } => {
                    for Location { row, .. } in &mut *locations {
                        let run = runs.find(*row);
                        *row = starts[run].wrapping_add_signed((*row - runs.start(run)) as i64 * step);
                    }
                    inner
                }
                Node::Table { inner, indices } => {
                    locations.iter_mut().for_each(|location| location.row = indices[location.row as usize]);
                    inner
                }
                Node::RandomSplit { inner, pick } => {
                    simd::dispatch(
                        #[inline(always)]
                        || pick.select(locations),
                    );
                    inner
                }
                Node::Windows { inner, centres } => {
                    for location in &mut *locations {
                        location.centre += location.row % centres * radix;
                        location.row /= centres;
                    }
                    radix = radix.wrapping_mul(*centres);
                    inner
                }
                Node::Concat { parts, bounds } => {
                    let enter = |location: &mut Location| {
                        let part = bounds.find(location.row);
                        location.row -= bounds.start(part);
                        location.leaf += parts[part].1;
                        &parts[part].0
                    };
                    let [only] = locations else {
                        return locations
                            .iter_mut()
                            .for_each(|location| enter(location).descend(slice::from_mut(location), radix));
                    };
                    enter(only)
                }
            };
        }
    }

    fn give_up_children(&mut self, children: &mut Vec<Arc<Self>>) {
        match mem::replace(&mut self.node, Node::Rows) {
            Node::Rows => {}
            Node::Runs { inner, .. }
            | Node::Table { inner, .. }
            | Node::RandomSplit { inner, .. }
            | Node::Windows { inner, .. } => children.push(inner),
            Node::Concat { parts, .. } => children.extend(parts.into_iter().map(|(part, _)| part)),
        }
    }
}

/// The drop that the compiler writes would take a stack frame for each level.
impl Drop for IndexMap {
    fn drop(&mut self) {
        let mut children = Vec::new();
        self.give_up_children(&mut children);
        while let Some(child) = children.pop() {
            if let Some(mut last_owner) = Arc::into_inner(child) {
                last_owner.give_up_children(&mut children);
            }
        }
    }
}
