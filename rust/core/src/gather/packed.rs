//! A sample that is a packed row is put together from its pieces, and then transformed as a stored one is.

use super::{Scratch, batch::OutputSlice, layout::FieldLayout, task::Task, verify::check_logical};
use crate::{
    Result,
    decode::{self, Decoded, each_piece},
    fetch::FetchedColumn,
    simd,
    transform::{Target, repeat},
    view::{Filling, Piece, Pieces, SampleContext, Selection},
};
use std::ops::Range;

/// The logical addresses of each piece in one field. Finding them all first lets their cache misses overlap.
pub(super) fn addresses(selections: &[Selection], pieces: &Pieces) -> Result<Vec<Range<u64>>> {
    let find = |piece: &Piece| match &selections[piece.location.leaf as usize] {
        selection if selection.reads() => selection.piece(piece),
        _ => Ok(0..0),
    };
    pieces.all().iter().map(find).collect()
}

impl<'a> Task<'a> {
    /// Takes the sample's bytes off the front of `output`.
    pub fn packed(
        &self,
        sample: usize,
        filling: &Filling,
        output: &mut OutputSlice,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let FieldLayout::Fixed(size) = *output.layout else { unreachable!("packed rows have one length") };
        let bytes = output.values.split_off_mut(..size).expect("the layout is for these samples");
        let location = self.locations[sample];
        let (transform, shape) = (&self.transforms[location.leaf as usize], &mut scratch.transform.work.walk.shape);
        if !output.around_cache && transform.elementwise.as_ref().is_some_and(|chain| chain.is_empty()) {
            return self.fill(sample, filling, bytes, &mut scratch.decode);
        }
        self.selections[location.leaf as usize].stored_shape(shape);
        scratch.unpadded.resize(shape.iter().product::<u64>() as usize * transform.from.size(), 0);
        self.fill(sample, filling, &mut scratch.unpadded, &mut scratch.decode)?;
        let context = SampleContext { centre: location.centre, draw: self.samples.draw(sample) };
        let target = Target::Batch { bytes, pad: &transform.presentation.pad, around_cache: output.around_cache };
        let input = Decoded::of(&scratch.unpadded, &mut scratch.decode.spill);
        transform.apply(input, context, target, &mut scratch.transform)
    }

    fn fill(&self, sample: usize, filling: &Filling, row: &mut [u8], scratch: &mut decode::Scratch) -> Result<()> {
        let pieces = self.pieces.of(sample);
        match filling {
            Filling::Values { eos, pad } => return self.copy_pieces(sample, (eos, pad), row, scratch),
            Filling::Positions => number(pieces, row, |_, place| place),
            Filling::Segments => number(pieces, row, |piece, _| piece + 1),
        }
        Ok(())
    }

    fn piece_source(&self, sample: usize, piece: &Piece) -> (&'a Selection, FetchedColumn<'a>) {
        let selection = &self.selections[piece.location.leaf as usize];
        (selection, self.fetched.of(self.field, self.samples.indices[sample], selection, selection.column()))
    }

    fn copy_pieces(
        &self,
        sample: usize,
        (eos, pad): (&[u8], &[u8]),
        mut row: &mut [u8],
        scratch: &mut decode::Scratch,
    ) -> Result<()> {
        let mut take = |len: usize| row.split_off_mut(..len).expect("the pieces fit their row");
        for number in self.pieces.range(sample) {
            let (piece, addresses) = (&self.pieces.all()[number], self.addresses[number].clone());
            let (selection, source) = self.piece_source(sample, piece);
            if self.verify {
                check_logical(source, addresses.clone(), &mut scratch.spill)?;
            }
            let next = self
                .addresses
                .get(number + 1)
                .filter(|_| selection.is_flat)
                .and_then(|next| source.whole(next.start, 1));
            let copy = |bytes: &[u8]| simd::copy_ahead(take(bytes.len()), bytes, next.unwrap_or(bytes).as_ptr());
            each_piece(source, addresses, scratch, copy)?;
            if piece.has_eos {
                repeat(take(selection.index_bytes as usize), eos);
            }
        }
        repeat(row, pad);
        Ok(())
    }
}

/// Fills a row of int64 with the `value` for each piece and each place in it, and then with zeros.
#[inline(always)]
fn number(pieces: &[Piece], row: &mut [u8], value: impl Fn(u64, u64) -> u64) {
    simd::dispatch(
        #[inline(always)]
        || {
            let mut rest = row.as_chunks_mut::<8>().0;
            for (number, piece) in pieces.iter().enumerate() {
                let places = rest.split_off_mut(..piece.places() as usize).expect("the pieces fit their row");
                for (place, to) in places.iter_mut().enumerate() {
                    *to = value(number as u64, place as u64).to_le_bytes();
                }
            }
            rest.fill([0; 8]);
        },
    );
}
