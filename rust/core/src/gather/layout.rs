//! The buffers of a batch: which there are, in what order, and of what shape. Nothing else decides that.

use super::Gatherer;
use crate::{
    Result,
    error::{catch_panic, require},
    format::DType,
    transform::{Transform, bytes_of},
    view::{Location, Selection},
};
use std::{ops::Range, sync::Arc};

/// The buffers that a batch has beside those of its fields.
#[derive(Clone, Default)]
pub struct Extras {
    /// The numbers of the ragged fields that have a [`Content::Mask`].
    pub masks: Vec<usize>,
    /// Whether it has [`Content::Index`].
    pub index: bool,
    /// Whether it has [`Content::Valid`].
    pub valid: bool,
    /// Whether it has [`Content::Draw`].
    pub draw: bool,
}

/// What a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Content {
    /// The samples of the field with this number. Arrays are padded to the longest; strings lie end to end.
    Values(usize),
    /// The true lengths of that field's varying axes, or of its strings.
    Lengths(usize),
    /// Where that field is not padding. It has the varying axes alone.
    Mask(usize),
    /// Each sample's index in the view.
    Index,
    /// Whether each sample is not a repeat.
    Valid,
    /// Each sample's draw, for the user's functions.
    Draw,
}

/// A buffer, as far as it is the same in every batch.
#[derive(Clone, Debug)]
pub struct BufferSpec {
    /// What it holds.
    pub content: Content,
    /// The type of its elements.
    pub dtype: DType,
    /// The shape of one sample, with `None` for an axis that varies. A string has one such axis.
    pub sample_shape: Vec<Option<u64>>,
}

/// What the samples of one field come out as.
pub(super) struct FieldOutput {
    dtype: DType,
    shape: Vec<Option<u64>>,
    /// The bytes of a sample and the work of making it, if every varying axis is 1 long.
    bytes: usize,
    cost: u64,
    /// The work of decoding a sample.
    decoding: u64,
}

/// Decoding an image is about so many times the work of copying its file.
const DECODING_COST: u64 = 100;
/// The same for unpacking a block, and its logical bytes.
const UNPACKING_COST: u64 = 4;

impl FieldOutput {
    /// The two have an entry for each leaf.
    pub(super) fn of(selections: &[Selection], transforms: &[Arc<Transform>]) -> Result<Self> {
        let mut leaves = selections.iter().zip(transforms).map(|(selection, transform)| {
            let (mut sizes, dtype, presentation) = (Vec::new(), transform.dtype(), &transform.presentation);
            selection.stored_shape(&mut sizes);
            let cost = transform.measure(&mut sizes);
            require!(
                presentation.hidden.iter().all(|&axis| sizes.get(axis) == Some(&1)),
                "a hidden axis is not 1 long"
            );
            let shown = (0..sizes.len()).filter(|axis| !presentation.hidden.contains(axis));
            let shape = shown.map(|axis| (!presentation.varying.contains(&axis)).then_some(sizes[axis])).collect();
            let file = if selection.has_images { selection.column().mean_stored_bytes() } else { 0 };
            let (bytes, block) = (bytes_of(&sizes, dtype.size())?, selection.largest_block);
            let unpacked = if block > 0 { block.max(bytes as u64) } else { 0 };
            let decoding = file.saturating_mul(DECODING_COST).saturating_add(unpacked * UNPACKING_COST);
            Ok(Self { dtype, shape, bytes, cost, decoding })
        });
        let first = leaves.next().expect("a view has a leaf");
        leaves.try_fold(first?, |all, leaf| {
            let leaf = leaf?;
            require!(
                (leaf.dtype, &leaf.shape) == (all.dtype, &all.shape),
                "the parts of a concatenation differ in shape or type"
            );
            Ok(Self { cost: all.cost.max(leaf.cost), decoding: all.decoding.max(leaf.decoding), ..all })
        })
    }

    fn varying(&self) -> usize {
        self.shape.iter().filter(|axis| axis.is_none()).count()
    }
}

pub(super) fn buffers(fields: &[FieldOutput], extras: &Extras) -> Vec<BufferSpec> {
    let mut buffers = Vec::new();
    let mut add = |content, dtype, sample_shape| buffers.push(BufferSpec { content, dtype, sample_shape });
    for (number, field) in fields.iter().enumerate() {
        add(Content::Values(number), field.dtype, field.shape.clone());
        match field.varying() {
            0 => {}
            1 => add(Content::Lengths(number), DType::Int64, Vec::new()),
            axes => add(Content::Lengths(number), DType::Int64, vec![Some(axes as u64)]),
        }
        if extras.masks.contains(&number) && field.varying() > 0 && !field.dtype.is_string() {
            add(Content::Mask(number), DType::Bool, vec![None; field.varying()]);
        }
    }
    if extras.index {
        add(Content::Index, DType::Int64, Vec::new());
    }
    if extras.valid {
        add(Content::Valid, DType::Bool, Vec::new());
    }
    if extras.draw {
        add(Content::Draw, DType::UInt64, Vec::new());
    }
    buffers
}

/// How the samples of one field lie in its buffer of values.
pub(super) enum FieldLayout {
    /// Each takes so many bytes.
    Fixed(usize),
    /// Each is padded to the batch's longest on each varying axis.
    Padded { bytes: usize, longest: Vec<u64> },
    /// Strings lie end to end, each from its offset.
    Strings(Vec<usize>),
}

/// The buffers of one batch.
pub struct BatchLayout {
    /// The number of samples in the batch.
    pub samples: usize,
    /// The work of filling it, as bytes to copy.
    pub(crate) cost: u64,
    pub(super) buffers: Arc<[BufferSpec]>,
    pub(super) fields: Vec<FieldLayout>,
}

impl BatchLayout {
    /// The shape of each buffer. That of strings is their total length.
    pub fn shapes(&self) -> impl Iterator<Item = Vec<u64>> {
        self.buffers.iter().map(|buffer| {
            let mut longest = match self.layout_of(buffer) {
                Some(FieldLayout::Strings(offsets)) => return vec![offsets[self.samples] as u64],
                Some(FieldLayout::Padded { longest, .. }) => longest.iter().copied(),
                _ => [].iter().copied(),
            };
            let sample = buffer.sample_shape.iter().filter_map(|axis| axis.or_else(|| longest.next()));
            std::iter::once(self.samples as u64).chain(sample).collect()
        })
    }

    /// The bytes in each buffer.
    pub fn sizes(&self) -> impl Iterator<Item = usize> {
        self.buffers.iter().map(|buffer| self.bytes(buffer, 0..self.samples).end)
    }

    /// Where some samples lie in a buffer.
    pub(super) fn bytes(&self, buffer: &BufferSpec, samples: Range<usize>) -> Range<usize> {
        let each = match self.layout_of(buffer) {
            Some(FieldLayout::Strings(offsets)) => return offsets[samples.start]..offsets[samples.end],
            Some(FieldLayout::Padded { longest, .. }) if matches!(buffer.content, Content::Mask(_)) => {
                longest.iter().product::<u64>() as usize
            }
            Some(&(FieldLayout::Fixed(bytes) | FieldLayout::Padded { bytes, .. })) => bytes,
            None => buffer.dtype.size() * buffer.sample_shape.iter().flatten().product::<u64>() as usize,
        };
        samples.start.saturating_mul(each)..samples.end.saturating_mul(each)
    }

    fn layout_of(&self, buffer: &BufferSpec) -> Option<&FieldLayout> {
        if let Content::Values(field) | Content::Mask(field) = buffer.content {
            Some(&self.fields[field])
        } else {
            None
        }
    }
}

impl Gatherer {
    /// The buffers of every batch, in the order in which they are lent.
    pub fn buffers(&self) -> &[BufferSpec] {
        &self.buffers
    }

    /// Whether the shapes of a batch depend on which samples it holds.
    pub fn is_ragged(&self) -> bool {
        self.outputs.iter().any(|field| field.varying() > 0)
    }

    /// The layout of a batch of these samples, which must be in range.
    pub fn layout(&self, indices: &[u64]) -> Result<BatchLayout> {
        self.layout_of(indices.len(), indices)
    }

    /// Looks at `indices` only if [`Self::is_ragged`].
    pub(crate) fn layout_of(&self, samples: usize, indices: &[u64]) -> Result<BatchLayout> {
        let mut layout = BatchLayout { samples, cost: 0, buffers: self.buffers.clone(), fields: Vec::new() };
        let locations = if self.is_ragged() { self.locate(indices) } else { Vec::new() };
        for (number, field) in self.outputs.iter().enumerate() {
            let (lies, cost) = match field.varying() {
                0 => (FieldLayout::Fixed(field.bytes), field.cost.saturating_mul(samples as u64)),
                _ => catch_panic(|| self.measure(number, &locations)).flatten()?,
            };
            layout.fields.push(lies);
            layout.cost =
                layout.cost.saturating_add(cost).saturating_add(field.decoding.saturating_mul(samples as u64));
        }
        Ok(layout)
    }

    /// The lengths of a field's varying axes, one sample after another. It reads no values.
    pub fn lengths(&self, field: usize, indices: &[u64]) -> Result<Vec<u64>> {
        let mut all = Vec::new();
        self.measure_each(field, &self.locate(indices), |shape, varying| {
            all.extend(varying.iter().map(|&axis| shape[axis]))
        })?;
        Ok(all)
    }

    fn locate(&self, indices: &[u64]) -> Vec<Location> {
        let mut locations = Vec::new();
        self.view.map.locations(indices, &mut locations);
        locations
    }

    /// Calls `visit` with each sample's shape and its varying axes. Returns the work of making them all.
    fn measure_each(
        &self,
        field: usize,
        locations: &[Location],
        mut visit: impl FnMut(&[u64], &[usize]),
    ) -> Result<u64> {
        let (mut shape, mut cost) = (Vec::new(), 0u64);
        for &location in locations {
            let transform = &self.transforms[field][location.leaf as usize];
            self.view.selections[field][location.leaf as usize].rows(location, &mut shape)?;
            cost = cost.saturating_add(transform.measure(&mut shape));
            visit(&shape, &transform.presentation.varying);
        }
        Ok(cost)
    }

    fn measure(&self, field: usize, locations: &[Location]) -> Result<(FieldLayout, u64)> {
        let output = &self.outputs[field];
        if output.dtype.is_string() {
            let mut offsets = vec![0];
            let add = |shape: &[u64], varying: &[usize]| {
                offsets.push(offsets[offsets.len() - 1] + shape[varying[0]] as usize)
            };
            let cost = self.measure_each(field, locations, add)?;
            return Ok((FieldLayout::Strings(offsets), cost));
        }
        let mut longest = vec![0; output.varying()];
        let cost = self.measure_each(field, locations, |shape, varying| {
            longest.iter_mut().zip(varying).for_each(|(most, &axis)| *most = shape[axis].max(*most));
        })?;
        let mut remaining = longest.iter().copied();
        let padded: Vec<u64> = output.shape.iter().filter_map(|axis| axis.or_else(|| remaining.next())).collect();
        let bytes = bytes_of(&padded, output.dtype.size())?;
        // The padding has to be written too.
        Ok((FieldLayout::Padded { bytes, longest }, cost.max(bytes.saturating_mul(locations.len()) as u64)))
    }
}
