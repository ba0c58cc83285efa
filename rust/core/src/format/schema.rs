//! Fields and their types.

use serde::{Deserialize, Serialize};
use std::collections::HashSet;

const MAX_FIELDS: usize = 16_384;
const MAX_AXES: usize = 32;
pub(super) const MAX_SAMPLE: u64 = 1 << 40;

/// The type of a field's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(missing_docs, reason = "the names are NumPy's")]
pub enum DType {
    Bool,
    Int8,
    Int16,
    Int32,
    Int64,
    UInt8,
    UInt16,
    UInt32,
    UInt64,
    Float16,
    BFloat16,
    Float32,
    Float64,
    Complex64,
    Complex128,
    Str,
    Bytes,
}

impl DType {
    /// The name that the manifest and NumPy have for it.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Bytes in one element.
    pub fn size(self) -> usize {
        use DType::*;
        match self {
            Bool | Int8 | UInt8 | Str | Bytes => 1,
            Int16 | UInt16 | Float16 | BFloat16 => 2,
            Int32 | UInt32 | Float32 => 4,
            Int64 | UInt64 | Float64 | Complex64 => 8,
            Complex128 => 16,
        }
    }

    /// Whether a sample is a string of bytes and not an array.
    pub fn is_string(self) -> bool {
        matches!(self, Self::Str | Self::Bytes)
    }
}

/// A field, as the manifest describes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// The field's name, which no other has.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The shape of one sample, with `None` for an axis that varies.
    pub shape: Vec<Option<u64>>,
}

impl Field {
    /// The shape as stored, in which a string has one varying axis.
    pub fn axes(&self) -> &[Option<u64>] {
        if self.dtype.is_string() { &[None] } else { &self.shape }
    }

    /// The number of axes that vary.
    pub fn varying(&self) -> usize {
        self.axes().iter().filter(|axis| axis.is_none()).count()
    }

    /// Bytes in a sample whose varying axes are all 1 long.
    pub fn unit_bytes(&self) -> u64 {
        self.shape.iter().flatten().fold(self.dtype.size() as u64, |bytes, &axis| bytes.saturating_mul(axis))
    }

    /// Bytes in every sample, unless the field is ragged.
    pub fn row_bytes(&self) -> Option<u64> {
        (self.varying() == 0).then(|| self.unit_bytes())
    }

    /// Whether its samples can be stored as image files.
    pub fn can_hold_images(&self) -> bool {
        matches!(self.dtype, DType::Bool | DType::UInt8 | DType::UInt16)
            && matches!(self.shape[..], [None, None] | [None, None, Some(1..=4)])
    }

    /// Bytes of values per checksum in a new extent.
    pub fn stride(&self) -> u32 {
        match self.row_bytes() {
            None => 4096,
            Some(row @ ..=4096) => ((32 * row).clamp(256, 4096) / row * row) as u32,
            Some(row) => row.min(64 << 10) as u32,
        }
    }
}

/// Says which of the format's limits these fields break, if any.
pub fn check_fields(fields: &[Field]) -> Result<(), String> {
    if fields.is_empty() || fields.len() > MAX_FIELDS {
        return Err(format!("it has {} fields, and 1 to {MAX_FIELDS} are allowed", fields.len()));
    }
    let mut names = HashSet::new();
    for field in fields {
        let fault = if !names.insert(&field.name) {
            "appears twice"
        } else if field.shape.len() > MAX_AXES {
            "has more than 32 axes"
        } else if field.dtype.is_string() && !field.shape.is_empty() {
            "holds strings, which cannot have a shape"
        } else if field.unit_bytes() == 0 {
            "has an axis of length 0"
        } else if field.unit_bytes() > MAX_SAMPLE {
            "has samples of more than 1 TiB"
        } else {
            continue;
        };
        return Err(format!("field {:?} {fault}", field.name));
    }
    Ok(())
}
