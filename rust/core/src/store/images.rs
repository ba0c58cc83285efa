//! What a column knows of the images among its rows, short of decoding them.

use super::{Column, Store};
use crate::{Error, Result, error::require, format::Extent, image::Fault};

/// The sizes of a column's images. Pairs are of height and width.
#[derive(Clone, Copy, Debug, Default)]
pub struct ImageSizes {
    /// The mean on each axis.
    pub typical: [u64; 2],
    /// That of the image with the most pixels.
    pub largest: [u64; 2],
    /// The bytes of the largest file.
    pub largest_file: u64,
}

/// One row of an extent of images.
pub struct ImageFile {
    /// The JPEG or PNG.
    pub bytes: Vec<u8>,
    /// Its height and width when upright.
    pub size: [u64; 2],
}

impl Column<'_> {
    /// Whether any row is an image file. An append may have put flat extents beside those.
    pub fn has_images(&self) -> bool {
        self.field.can_hold_images() && self.extents.iter().any(|extent| extent.encoding == Extent::IMAGE)
    }

    pub fn is_image(&self, row: u64) -> bool {
        self.extents[self.extent_of(row)].encoding == Extent::IMAGE
    }

    /// The mean bytes in a row's file.
    pub fn mean_stored_bytes(&self) -> u64 {
        self.logical_bytes() / self.store.manifest.rows.max(1)
    }

    /// Reads the row tables of a column that [has images](Self::has_images).
    pub fn image_sizes(&self) -> Result<ImageSizes> {
        let (mut sizes, mut sums, mut count) = (ImageSizes::default(), [0u64; 2], 0);
        for (number, extent) in self.extents.iter().enumerate().filter(|(_, extent)| extent.encoding == Extent::IMAGE) {
            let table = self.row_table(number)?;
            for row in 0..extent.rows as usize {
                let ([height, width], file) = (table.image_size(row), table.bytes(row));
                sums = [sums[0] + height, sums[1] + width];
                if height * width > sizes.largest[0] * sizes.largest[1] {
                    sizes.largest = [height, width];
                }
                sizes.largest_file = sizes.largest_file.max(file.end - file.start);
            }
            count += extent.rows;
        }
        Ok(ImageSizes { typical: sums.map(|sum| sum / count.max(1)), ..sizes })
    }

    pub fn undecodable(&self, row: u64, fault: Fault) -> Error {
        self.damage(self.extent_of(row), row..row + 1, &format!("cannot be decoded ({fault})"))
    }
}

impl Store {
    /// Of a field's images, if it has any.
    pub fn image_sizes(&self, field: usize) -> Result<Option<ImageSizes>> {
        let column = self.column(field)?;
        column.has_images().then(|| column.image_sizes()).transpose()
    }

    /// A row as it is stored, if it is an image file. It is checked against its checksums.
    pub fn image_file(&self, field: usize, row: u64) -> Result<Option<ImageFile>> {
        let (column, mut shape) = (self.column(field)?, Vec::new());
        require!(row < self.manifest.rows, "there is no row {row}");
        if !column.is_image(row) {
            return Ok(None);
        }
        let (number, addresses) =
            (column.extent_of(row), column.first_block(&column.ragged_row(row, &mut shape)?)?.stored);
        let (extent, strides) = (&column.extents[number], column.whole_strides(addresses.clone()));
        let offset = strides.start - column.addresses(number).start;
        let mut bytes = vec![0; (strides.end - strides.start) as usize];
        self.read(extent.file as usize, extent.offset + offset, &mut bytes)?;
        for (stride, bytes) in (offset as usize / extent.stride as usize..).zip(bytes.chunks(extent.stride as usize)) {
            column.check(number, stride, bytes)?;
        }
        bytes.truncate((addresses.end - strides.start) as usize);
        bytes.drain(..(addresses.start - strides.start) as usize);
        Ok(Some(ImageFile { bytes, size: [shape[0], shape[1]] }))
    }
}
