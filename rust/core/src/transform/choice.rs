//! The pass that makes one of several cuts, at random.

use super::{
    copy::CopyPass,
    pass::{Pass, Target, Work},
};
use crate::{
    Result,
    decode::Decoded,
    format::DType,
    hash::{below, nth},
    view::SampleContext,
};

pub(super) struct ChoicePass {
    /// Never empty. All give the same shape.
    pub options: Vec<CopyPass>,
    pub key: u64,
}

impl Pass for ChoicePass {
    fn dtype(&self) -> DType {
        self.options[0].dtype()
    }

    fn measure(&self, shape: &mut Vec<u64>) -> u64 {
        self.options[0].measure(shape)
    }

    fn run(&self, input: Decoded, context: SampleContext, target: Target, work: &mut Work) -> Result<()> {
        let chosen = below(nth(context.draw, self.key), self.options.len() as u64);
        self.options[chosen as usize].run(input, context, target, work)
    }
}
