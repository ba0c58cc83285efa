//! What is done to one field of each sample.

use crate::{
    Error, Result,
    error::require,
    format::DType,
    numeric::{Cast, Scale, ScaleSpec},
    view::{Cut, Selection},
};
use serde::Deserialize;
use std::sync::Arc;

/// The JSON form of a [`Recipe`].
#[derive(Deserialize)]
struct RecipeSpec {
    dtype: DType,
    selection: Selection,
    steps: Vec<StepSpec>,
    later: Vec<(Cut, Vec<StepSpec>)>,
    varying: Vec<usize>,
    pad: Vec<u8>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum StepSpec {
    Cast(DType),
    Scale(ScaleSpec),
}

#[derive(Debug)]
pub(super) enum Step {
    Cast(Cast),
    Scale(Scale),
}

/// Steps applied to each element in turn.
#[derive(Debug)]
pub(super) struct Chain {
    pub from: DType,
    pub to: DType,
    pub steps: Vec<Step>,
}

/// The selection and `chain` run as one pass. Only a cut that cannot be moved ahead of the arithmetic before it,
/// such as a padded crop of scaled values, needs a `later` pass.
#[derive(Debug)]
pub struct Recipe {
    pub selection: Arc<Selection>,
    pub(super) chain: Chain,
    pub(super) later: Vec<(Cut, Chain)>,
    /// The output's axes that vary from sample to sample.
    pub(super) varying: Vec<usize>,
    /// The element that fills out a ragged sample.
    pub(super) pad: Vec<u8>,
}

impl Chain {
    fn new(from: DType, specs: &[StepSpec]) -> Result<Self> {
        let (mut to, mut steps) = (from, Vec::new());
        for spec in specs {
            match *spec {
                StepSpec::Cast(next) => {
                    let casts = Cast::chain(to, next)
                        .ok_or_else(|| Error::Invalid(format!("cannot cast {to:?} to {next:?}")))?;
                    steps.extend(casts.into_iter().map(Step::Cast));
                    to = next;
                }
                StepSpec::Scale(ref scale) => steps.push(Step::Scale(Scale::new(scale, to)?)),
            }
        }
        Ok(Self { from, to, steps })
    }
}

impl Recipe {
    pub fn from_json(json: &str) -> Result<Self> {
        let spec: RecipeSpec =
            serde_json::from_str(json).map_err(|cause| Error::Invalid(format!("bad recipe: {cause}")))?;
        let (selection, chain) = (Arc::new(spec.selection), Chain::new(spec.dtype, &spec.steps)?);
        let mut recipe = Self { selection, chain, later: Vec::new(), varying: spec.varying, pad: spec.pad };
        for (cut, steps) in spec.later {
            recipe.later.push((cut, Chain::new(recipe.dtype(), &steps)?));
        }
        require!(recipe.pad.len() == recipe.dtype().size(), "the padding is not one element");
        Ok(recipe)
    }

    /// Of the output.
    pub fn dtype(&self) -> DType {
        self.later.last().map_or(self.chain.to, |(_, chain)| chain.to)
    }

    /// Replaces the shape of a sample's stored rows by that of the output.
    pub(super) fn reshape(&self, shape: &mut Vec<u64>) {
        self.selection.cut.iter().chain(self.later.iter().map(|(cut, _)| cut)).for_each(|cut| cut.reshape(shape));
    }
}
