//! What is done to one field of each sample.
//!
//! A [`Transform`] is given as a list of [`Stage`]s, and runs as a shorter list of *passes*, each of which reads the
//! sample once and writes it once. A cut and all the arithmetic after it share a pass. So only a cut that cannot be
//! moved ahead of the arithmetic before it, such as a padded crop of scaled values, costs another. Each of the
//! other stages is a pass by itself.

mod chain;
mod choice;
mod copy;
mod jitter;
mod pass;
mod region;
mod resample;
mod sink;

pub(crate) use {
    chain::Chain,
    pass::{Target, Work, bytes_of, repeat},
    sink::Sink,
};
pub use {
    jitter::Jitter,
    region::{Region, Size},
    resample::{Interpolation, Resampling},
};

use crate::{
    Result,
    decode::Decoded,
    error::require,
    format::DType,
    numeric::ScaleSpec,
    view::{Cut, SampleContext},
};
use choice::ChoicePass;
use copy::CopyPass;
use jitter::JitterPass;
use pass::Pass;
use resample::ResamplePass;
use std::{ops::Range, sync::Arc};

/// One thing that is done to a sample.
#[derive(Clone)]
pub enum Stage {
    /// Takes some indices on each axis, and reorders the axes.
    Cut(Arc<Cut>),
    /// Changes the type of each element.
    Cast(DType),
    /// Scales each element.
    Scale(ScaleSpec),
    /// Makes one of some cuts, each as likely as the others.
    Choice {
        /// At least one. All give the same shape.
        cuts: Vec<Arc<Cut>>,
        /// Names the random draw.
        key: u64,
    },
    /// Resizes images.
    Resample(Resampling),
    /// Changes the colours of images.
    Jitter(Jitter),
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
        let mut rest = stages;
        let chain = take_chain(from, &mut rest)?;
        let (mut dtype, elementwise) = (chain.to, rest.is_empty().then(|| chain.clone()));
        let mut passes: Vec<Box<dyn Pass>> = Vec::new();
        if rest.is_empty() || !chain.is_empty() {
            passes.push(Box::new(CopyPass { cut: None, chain }));
        }
        while let Some(stage) = rest.split_off_first() {
            let chain = take_chain(dtype, &mut rest)?;
            let copy = |cut: &Arc<Cut>| CopyPass { cut: Some(cut.clone()), chain: chain.clone() };
            passes.push(match stage {
                Stage::Cut(cut) => Box::new(copy(cut)),
                Stage::Choice { cuts, key } => {
                    require!(!cuts.is_empty(), "a choice needs a cut");
                    Box::new(ChoicePass { options: cuts.iter().map(copy).collect(), key: *key })
                }
                Stage::Resample(spec) => Box::new(ResamplePass { spec: spec.clone(), dtype }),
                Stage::Jitter(spec) => Box::new(JitterPass::new(spec.clone(), dtype)?),
                Stage::Cast(_) | Stage::Scale(_) => unreachable!("those are in a chain"),
            });
            dtype = chain.to;
            if matches!(stage, Stage::Resample(_) | Stage::Jitter(_)) && !chain.is_empty() {
                passes.push(Box::new(CopyPass { cut: None, chain }));
            }
        }
        require!(presentation.pad.len() == dtype.size(), "the padding is not one element");
        let leading_cut = if let Some(Stage::Cut(cut)) = stages.first() { Some(cut.clone()) } else { None };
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

    /// The rows and columns of an image that have to be decoded. `scratch.work.walk.shape` is its shape.
    pub(crate) fn part_read(&self, context: SampleContext, scratch: &mut Scratch) -> Result<[Range<u64>; 2]> {
        self.passes[0].part_read(context, &mut scratch.work)
    }

    /// The most working memory that a sample of this shape takes within and between passes.
    pub(crate) fn scratch_bytes(&self, mut shape: Vec<u64>) -> u64 {
        let mut within = 0;
        let outputs = self.passes.iter().map(|pass| {
            within = pass.work_bytes(&shape).max(within);
            pass.measure(&mut shape);
            shape.iter().fold(pass.dtype().size() as u64, |bytes, &len| bytes.saturating_mul(len))
        });
        // Two take turns between the passes, and a third holds a ragged sample until it is padded.
        outputs.max().unwrap_or(0).saturating_mul(self.passes.len().min(3) as u64).saturating_add(within)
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

/// Takes the leading stages that change each element by itself. Their input has the type `from`.
fn take_chain(from: DType, stages: &mut &[Stage]) -> Result<Arc<Chain>> {
    let mut chain = Chain::new(from);
    loop {
        match stages.first() {
            Some(Stage::Cast(to)) => chain.cast(*to)?,
            Some(Stage::Scale(spec)) => chain.scale(spec)?,
            _ => return Ok(chain.into()),
        }
        stages.split_off_first();
    }
}
