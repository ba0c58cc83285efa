//! The memory that a view's images and compressed blocks take once they are decoded.

use crate::{
    Result,
    gather::Gatherer,
    image::{SCRATCH_FILES, SCRATCH_IMAGES},
    store::ImageSizes,
    view::Selection,
};
use std::collections::{HashMap, hash_map::Entry};

pub(super) struct Decoding {
    /// For each field that has images, the bytes that a typical one gives a batch.
    pub output_bytes: Vec<Option<f64>>,
    /// The most that one thread holds while it decodes and transforms a sample. It is 0 if none is encoded.
    pub scratch: f64,
    /// For each field, the logical bytes of a block: what is read at least for a sample that has no neighbours.
    pub blocks: Vec<f64>,
}

impl Decoding {
    /// Reads the row tables of the fields that have images.
    pub fn of(gatherer: &Gatherer, sample_bytes: &[f64]) -> Result<Self> {
        let largest = |leaves: &Vec<Selection>| leaves.iter().map(|each| each.largest_block).max().unwrap_or(0) as f64;
        let blocks: Vec<f64> = gatherer.view.selections.iter().map(largest).collect();
        // A sample's blocks, which may reach past both its ends, and one more that is still shuffled.
        let unpacked = blocks.iter().zip(sample_bytes).filter(|(block, _)| **block > 0.0);
        let scratch = unpacked.map(|(block, sample)| sample + 3.0 * block).fold(0.0, f64::max);
        let mut decoding = Self { output_bytes: vec![None; blocks.len()], scratch, blocks };
        let mut by_slot: HashMap<usize, ImageSizes> = HashMap::new();
        for (field, (selections, transforms)) in gatherer.view.selections.iter().zip(&gatherer.transforms).enumerate() {
            for (selection, transform) in selections.iter().zip(transforms).filter(|(each, _)| each.has_images) {
                let sizes = match by_slot.entry(selection.slot) {
                    Entry::Occupied(known) => *known.get(),
                    Entry::Vacant(unknown) => *unknown.insert(selection.column().image_sizes()?),
                };
                let mut output = shape(selection, sizes.typical);
                transform.measure(&mut output);
                let bytes = output.iter().fold(transform.dtype().size() as f64, |bytes, &len| bytes * len as f64);
                decoding.output_bytes[field] = Some(decoding.output_bytes[field].unwrap_or(0.0).max(bytes));

                let pixels = sizes.largest[0] * sizes.largest[1] * selection.column().field.unit_bytes();
                let between = transform.scratch_bytes(shape(selection, sizes.largest));
                let scratch = (SCRATCH_FILES * sizes.largest_file + SCRATCH_IMAGES * pixels) as f64 + between as f64;
                decoding.scratch = decoding.scratch.max(scratch);
            }
        }
        Ok(decoding)
    }
}

fn shape(selection: &Selection, size: [u64; 2]) -> Vec<u64> {
    let mut shape = Vec::new();
    selection.stored_shape(&mut shape);
    shape[1..3].copy_from_slice(&size);
    shape
}
