//! How one field lies in a batch's buffers.

use super::Gatherer;
use crate::{Error, Result, error::require, view::Location};
use std::ops::Range;

#[derive(Clone, Debug)]
pub enum FieldLayout {
    /// Bytes per sample.
    Fixed(usize),
    /// Each sample is padded to the batch's longest on each varying axis. A second buffer takes the true lengths.
    Padded { bytes: usize, longest: Vec<u64> },
    /// Strings lie end to end, each from its offset. A second buffer takes their lengths.
    Packed(Vec<usize>),
}

impl FieldLayout {
    /// The bytes of these samples in the buffer of values.
    pub fn values(&self, samples: Range<usize>) -> Range<usize> {
        match *self {
            Self::Fixed(bytes) | Self::Padded { bytes, .. } => {
                samples.start.saturating_mul(bytes)..samples.end.saturating_mul(bytes)
            }
            Self::Packed(ref offsets) => offsets[samples.start]..offsets[samples.end],
        }
    }

    /// Their bytes in the buffer of lengths, if there is one.
    pub fn lengths(&self, samples: Range<usize>) -> Option<Range<usize>> {
        let bytes = match self {
            Self::Fixed(_) => return None,
            Self::Padded { longest, .. } => 8 * longest.len(),
            Self::Packed(_) => 8,
        };
        Some(samples.start * bytes..samples.end * bytes)
    }

    /// What the caller needs to shape a ragged field's buffer: the padded lengths, or a string field's total bytes.
    pub fn sizes(&self) -> Option<Vec<u64>> {
        match self {
            Self::Fixed(_) => None,
            Self::Padded { longest, .. } => Some(longest.clone()),
            Self::Packed(offsets) => Some(vec![offsets[offsets.len() - 1] as u64]),
        }
    }
}

pub(super) fn bytes_of(shape: &[u64], element: usize) -> Result<usize> {
    let bytes =
        shape.iter().try_fold(element as u64, |bytes, &len| bytes.checked_mul(len).filter(|&bytes| bytes <= 1 << 40));
    bytes
        .map(|bytes| bytes as usize)
        .ok_or_else(|| Error::Invalid(format!("a sample of shape {shape:?} is over 1 TiB")))
}

impl Gatherer {
    /// The layout of a field whose samples all come out the same size.
    pub(super) fn fixed_layout(&self, field: usize) -> Result<Option<FieldLayout>> {
        let mut sizes = self.view.taps[field].iter().zip(&self.recipes[field]).map(|(tap, recipe)| {
            let mut shape = Vec::new();
            tap.stored_shape(&mut shape);
            recipe.reshape(&mut shape);
            Ok((bytes_of(&shape, recipe.dtype().size())?, recipe.dtype(), recipe.varying.len()))
        });
        let first = sizes.next().expect("a view has a leaf")?;
        for other in sizes {
            require!(other? == first, "the parts of a concatenation differ in shape or type");
        }
        Ok((first.2 == 0).then_some(FieldLayout::Fixed(first.0)))
    }

    pub fn is_ragged(&self) -> bool {
        self.fixed.iter().any(Option::is_none)
    }

    /// The layout of each field for these samples, which matter only if the gatherer [is ragged](Self::is_ragged).
    pub fn layouts(&self, indices: &[u64]) -> Result<Vec<FieldLayout>> {
        let mut locations = Vec::new();
        self.view.map.locations(indices, &mut locations);
        let layout = |(field, fixed): (usize, &Option<FieldLayout>)| {
            fixed.clone().map_or_else(|| self.measure(field, &locations), Ok)
        };
        self.fixed.iter().enumerate().map(layout).collect()
    }

    fn measure(&self, field: usize, locations: &[Location]) -> Result<FieldLayout> {
        let mut recipe = &self.recipes[field][0];
        let (mut shape, mut longest, mut offsets) = (Vec::new(), vec![0; recipe.varying.len()], vec![0]);
        for &location in locations {
            recipe = &self.recipes[field][location.leaf as usize];
            let stored = self.view.taps[field][location.leaf as usize].rows(location, &mut shape)?;
            offsets.push(offsets[offsets.len() - 1] + (stored.end - stored.start) as usize);
            recipe.reshape(&mut shape);
            longest.iter_mut().zip(&recipe.varying).for_each(|(most, &axis)| *most = shape[axis].max(*most));
        }
        if recipe.dtype().is_string() {
            return Ok(FieldLayout::Packed(offsets));
        }
        if !locations.is_empty() {
            recipe.varying.iter().zip(&longest).for_each(|(&axis, &most)| shape[axis] = most);
        }
        Ok(FieldLayout::Padded { bytes: bytes_of(&shape, recipe.dtype().size())?, longest })
    }
}
