//! What is done to one field of each sample.
//!
//! A [`Transform`] is given as a list of [`Stage`]s, and runs as a shorter list of *passes*, each of which reads the
//! sample once and writes it once. A cut and all the arithmetic after it share a pass. So only a cut that cannot be
//! moved ahead of the arithmetic before it, such as a padded crop of scaled values, costs another.

mod chain;
mod copy;
mod pass;
mod sink;

pub(crate) use {
    chain::Chain,
    pass::{Target, Work, bytes_of, repeat},
    sink::Sink,
};

use crate::{
    Result,
    decode::Decoded,
    error::require,
    format::DType,
    numeric::ScaleSpec,
    view::{Cut, SampleContext},
};
use copy::CopyPass;
use pass::Pass;
use std::sync::Arc;

/// One thing that is done to a sample.
#[derive(Clone)]
pub enum Stage {
    /// Takes some indices on each axis, and reorders the axes.
    Cut(Arc<Cut>),
    /// Changes the type of each element.
    Cast(DType),
    /// Scales each element.
    Scale(ScaleSpec),
}

/// How the output of a transform's last stage appears in a batch.
#[derive(Clone, Default)]
pub struct Presentation {
    /// The axes that vary from sample to sample, in order.
    pub varying: Vec<usize>,
    /// The axes that the batch leaves out. They are 1 long.
    pub hidden: Vec<usize>,
    /// The element that fills out a ragged sample.
    pub pad: Vec<u8>,
}

/// Stages, ready to run. Their input is a sample's stored rows, with an axis in front that counts those.
pub struct Transform {
    pub(crate) from: DType,
    pub(crate) presentation: Presentation,
    /// The first stage, if that is a cut. Only the bytes that it takes need to be fetched.
    pub(crate) leading_cut: Option<Arc<Cut>>,
    /// All the stages, if each changes elements by themselves. Then samples can be run together as one.
    pub(crate) elementwise: Option<Arc<Chain>>,
    /// Never empty.
    passes: Vec<Box<dyn Pass>>,
}

/// A thread's working memory.
#[derive(Default)]
pub(crate) struct Scratch {
    pub work: Work,
    between: [Vec<u8>; 2],
}

impl Transform {
    /// Groups the stages into passes over elements of the type `from`.
    pub fn new(from: DType, stages: &[Stage], presentation: Presentation) -> Result<Self> {
        let (leading_cut, rest) = match stages {
            [Stage::Cut(cut), rest @ ..] => (Some(cut.clone()), rest),
            _ => (None, stages),
        };
        let mut passes: Vec<Box<dyn Pass>> = Vec::new();
        let (mut cut, mut chain) = (leading_cut.clone(), Chain::new(from));
        for stage in rest {
            match stage {
                Stage::Cast(to) => chain.cast(*to)?,
                Stage::Scale(spec) => chain.scale(spec)?,
                Stage::Cut(next) => {
                    let dtype = chain.to;
                    passes.push(Box::new(CopyPass { cut, chain: chain.into() }));
                    (cut, chain) = (Some(next.clone()), Chain::new(dtype));
                }
            }
        }
        require!(presentation.pad.len() == chain.to.size(), "the padding is not one element");
        let chain = Arc::new(chain);
        let elementwise = (passes.is_empty() && cut.is_none()).then(|| chain.clone());
        passes.push(Box::new(CopyPass { cut, chain }));
        Ok(Self { from, presentation, leading_cut, elementwise, passes })
    }

    /// The type of the output.
    pub fn dtype(&self) -> DType {
        self.passes[self.passes.len() - 1].dtype()
    }

    /// Replaces the shape of a sample's stored rows by the output's. Returns the work of making it, as bytes to copy.
    pub(crate) fn measure(&self, shape: &mut Vec<u64>) -> u64 {
        self.passes.iter().fold(0, |cost, pass| pass.measure(shape).saturating_add(cost))
    }

    /// Transforms one sample. `scratch.work.walk.shape` is the input's shape before, and the output's afterwards.
    #[inline]
    pub(crate) fn apply(
        &self,
        input: Decoded,
        context: SampleContext,
        target: Target,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let Scratch { work, between: [done, next] } = scratch;
        let (first, middle, last) = match &self.passes[..] {
            [only] => return only.run(input, context, target, work),
            [first, middle @ .., last] => (first, middle, last),
            [] => unreachable!("`new` makes a pass"),
        };
        let no_spill = &mut Vec::new();
        first.run(input, context, Target::Scratch(done), work)?;
        for pass in middle {
            pass.run(Decoded::of(done, no_spill), context, Target::Scratch(next), work)?;
            std::mem::swap(done, next);
        }
        last.run(Decoded::of(done, no_spill), context, target, work)
    }
}
