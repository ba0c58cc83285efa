//! The common case, in which each sample is some whole rows.

use super::{Scratch, batch::OutputSlice, task::Task, verify::check_logical};
use crate::{
    Result,
    decode::each_piece,
    fetch::Reader,
    simd,
    transform::{Chain, Sink},
    view::Location,
};

impl<'a> Task<'a> {
    /// Each block goes on to the batch as soon as it is unpacked.
    pub fn whole_rows_in_blocks(
        &self,
        row_bytes: u64,
        chain: &Chain,
        output: OutputSlice,
        scratch: &mut Scratch,
    ) -> Result<()> {
        let (selection, blocks) = (&self.selections[0], &mut scratch.transform.work.blocks);
        selection.stored_shape(&mut scratch.shape);
        let mut sink = Sink::new(output.values, chain, &scratch.shape, output.around_cache, blocks);
        for (sample, location) in self.locations.iter().enumerate() {
            let (source, row) = (self.source(sample).1, location.row.wrapping_add_signed(selection.first_row));
            let logical = row * row_bytes..(row + selection.rows) * row_bytes;
            if self.verify {
                check_logical(source, logical.clone(), &mut scratch.decode.spill)?;
            }
            each_piece(source, logical, &mut scratch.decode, |piece| sink.push(piece, piece.as_ptr()))?;
        }
        sink.finish();
        Ok(())
    }

    /// A row that is not in memory in one piece is found empty, and left to a reader. Also says if there are surely none.
    fn find_rows(&self, address: impl Fn(&Location) -> u64, len: usize) -> (Vec<&'a [u8]>, bool) {
        let ([selection], true) = (self.selections, self.fetched.all_mapped(self.field)) else {
            let find = |(sample, location)| self.source(sample).1.whole(address(location), len).unwrap_or_default();
            return (self.locations.iter().enumerate().map(find).collect(), false);
        };
        if let Some(table) = selection.column().mapped_rows().filter(|_| selection.rows == 1) {
            let (find, first_row) = (table.finder(), selection.first_row);
            return (self.locations.iter().map(|at| find(at.row.wrapping_add_signed(first_row))).collect(), true);
        }
        let mut rows: Vec<&[u8]> = vec![&[]; self.locations.len()];
        selection.column().find_mapped(self.locations.iter().map(address), len, &mut rows);
        (rows, false)
    }

    /// For flat columns.
    pub fn whole_rows(&self, row_bytes: u64, chain: &Chain, output: OutputSlice, scratch: &mut Scratch) -> Result<()> {
        let selection = &self.selections[0];
        let (len, first_row) = ((selection.rows * row_bytes) as usize, selection.first_row);
        let address = move |location: &Location| location.row.wrapping_add_signed(first_row) * row_bytes;
        let (rows, has_all) = self.find_rows(address, len);
        let addresses = |sample: usize| address(&self.locations[sample])..address(&self.locations[sample]) + len as u64;
        let (shape, spill, blocks) =
            (&mut scratch.shape, &mut scratch.decode.spill, &mut scratch.transform.work.blocks);

        if chain.is_empty() && !output.around_cache && (!self.verify || len < 256) {
            copy_rows(&rows, len, output.values);
            for sample in (0..if has_all { 0 } else { rows.len() }).filter(|&sample| rows[sample].is_empty()) {
                let mut to = &mut output.values[sample * len..][..len];
                Reader::new(self.source(sample).1, spill).each(addresses(sample), |piece| {
                    to.split_off_mut(..piece.len()).expect("it fits").copy_from_slice(piece);
                })?;
            }
            if self.verify {
                for sample in 0..rows.len() {
                    self.check_row(sample, addresses, spill)?;
                }
            }
            return Ok(());
        }
        self.selections[0].stored_shape(shape);
        let mut sink = Sink::new(output.values, chain, shape, output.around_cache, blocks);
        for (sample, row) in rows.iter().enumerate() {
            match row {
                [] => Reader::new(self.source(sample).1, spill)
                    .each(addresses(sample), |piece| sink.push(piece, piece.as_ptr()))?,
                _ => sink.push(row, wanted_after(&rows, sample, len)),
            }
            // Now that its bytes are in the cache.
            if self.verify {
                self.check_row(sample, addresses, spill)?;
            }
        }
        sink.finish();
        Ok(())
    }
}

/// Small samples are asked for this many ahead, which doubles their rate.
const AHEAD: usize = 32;

/// The address to ask for while copying one of some rows of `len` bytes.
#[inline(always)]
fn wanted_after(rows: &[&[u8]], at: usize, len: usize) -> *const u8 {
    match len {
        ..256 => rows.get(at + AHEAD).unwrap_or(&rows[at]).as_ptr(),
        256..=8192 => {
            // So that its page has been looked up by the time that all of it is asked for.
            simd::prefetch(rows.get(at + 2).unwrap_or(&rows[at]).as_ptr(), 256);
            rows.get(at + 1).unwrap_or(&rows[at]).as_ptr()
        }
        _ => rows[at].as_ptr().wrapping_add(4096),
    }
}

/// Copies rows of `len` bytes to `out`. The place of an empty row is left as it is.
fn copy_rows(rows: &[&[u8]], len: usize, out: &mut [u8]) {
    /// A prefetch that misses the TLB holds up the instructions behind it, so the shorter this loop, the more rows
    /// are on their way at once. Finding the rows in the same loop halves its rate.
    #[inline(always)]
    fn small(rows: &[&[u8]], len: usize, out: &mut [u8]) {
        let copy = |row: &[u8], to: &mut [u8]| {
            if row.len() == len {
                to.copy_from_slice(row);
            }
        };
        let (first, coming) = rows.split_at(AHEAD.min(rows.len()));
        first.iter().for_each(|row| simd::prefetch(row.as_ptr(), len));
        let (most, last) = out.split_at_mut(coming.len() * len);
        for ((to, row), next) in most.chunks_exact_mut(len).zip(rows).zip(coming) {
            simd::prefetch(next.as_ptr(), len);
            copy(row, to);
        }
        last.chunks_exact_mut(len).zip(&rows[coming.len()..]).for_each(|(to, row)| copy(row, to));
    }
    /// Rows of a known size are copied without a call.
    macro_rules! known {
        ($($len:literal)*) => {
            match len {
                $($len => simd::dispatch(#[inline(always)] || small(rows, $len, out)),)*
                ..256 => small(rows, len, out),
                _ => {
                    for (at, (to, row)) in out.chunks_exact_mut(len).zip(rows).enumerate() {
                        if !row.is_empty() {
                            simd::copy_ahead(to, row, wanted_after(rows, at, len));
                        }
                    }
                }
            }
        };
    }
    if len > 0 {
        known!(1 2 4 8 16 32 64 128);
    }
}
