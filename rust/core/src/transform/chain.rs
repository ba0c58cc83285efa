//! The stages that change each element by itself, as kernels to run one after another.

use crate::{
    Error, Result,
    error::require,
    format::DType,
    numeric::{Cast, Scale, ScaleSpec},
};

pub(super) enum Step {
    Cast(Cast),
    Scale(Scale),
}

impl Step {
    /// The bytes in each element that it gives.
    pub fn size(&self) -> usize {
        match self {
            Self::Cast(cast) => cast.to.size(),
            Self::Scale(scale) => scale.size(),
        }
    }
}

/// Steps that are applied to each element in turn.
pub struct Chain {
    pub(super) from: DType,
    pub(super) to: DType,
    pub(super) steps: Vec<Step>,
}

impl Chain {
    pub(super) fn new(dtype: DType) -> Self {
        Self { from: dtype, to: dtype, steps: Vec::new() }
    }

    pub(super) fn cast(&mut self, to: DType) -> Result<()> {
        let refusal = || Error::Invalid(format!("cannot cast {:?} to {to:?}", self.to));
        self.steps.extend(Cast::chain(self.to, to).ok_or_else(refusal)?.into_iter().map(Step::Cast));
        self.to = to;
        Ok(())
    }

    pub(super) fn scale(&mut self, spec: &ScaleSpec) -> Result<()> {
        require!(matches!(self.to, DType::Float32 | DType::Float64), "scaling needs float32 or float64");
        // Pixels are widened as they are scaled, which saves a trip through the cache.
        let of_pixels =
            (self.from, self.to) == (DType::UInt8, DType::Float32) && matches!(self.steps[..], [Step::Cast(_)]);
        self.steps.pop_if(|_| of_pixels);
        self.steps.push(Step::Scale(Scale::new(spec, if of_pixels { DType::UInt8 } else { self.to })?));
        Ok(())
    }

    /// Whether it leaves every element as it is.
    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }
}
