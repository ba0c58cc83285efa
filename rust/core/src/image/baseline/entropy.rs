//! From a scan's bytes to each block's coefficients (ITU-T T.81, annex F.2).

use super::{
    huffman::{FirstCodes, OtherCodes, TO_THE_END},
    idct,
};
use crate::image::Fault;

/// More bytes than one unit can take, so that the end need not be looked for within one.
const SLACK: usize = 2048;

/// Some sound encoders leave a few bytes after their last unit.
const MOST_LEFT_OVER: usize = 64;

/// Where in a block each coefficient lies, in the order of the scan. Steps past the last lead to a spare place.
pub(super) const ZIGZAG: [u8; 256] = {
    let (mut places, mut at) = ([64; 256], 0);
    let (mut row, mut column) = (0, 0);
    while at < 64 {
        places[at] = idct::place(row, column);
        (row, column) = match ((row + column) % 2 == 0, row, column) {
            (true, _, 7) | (false, ..7, 0) => (row + 1, column),
            (true, 0, _) | (false, 7, _) => (row, column + 1),
            (true, ..) => (row - 1, column + 1),
            (false, ..) => (row + 1, column - 1),
        };
        at += 1;
    }
    places
};

/// The coefficients of a block, each at its [`idct::place`], and the spare place.
#[repr(align(32))]
pub(super) struct Block([i16; 80]);

impl Block {
    #[inline(always)]
    pub fn zero() -> Self {
        Self([0; 80])
    }

    #[inline(always)]
    pub fn coefficients(&self) -> &[i16; 64] {
        self.0.first_chunk().expect("it has more")
    }
}

/// Some bits that no encoder would write.
pub(super) struct Invalid;

impl From<Invalid> for Fault {
    #[cold]
    fn from(_: Invalid) -> Self {
        Self::Data("a block has an invalid code".into())
    }
}

/// A scan's data without its markers, and without the 0 that follows each byte of 255.
#[derive(Default)]
pub(super) struct Scan {
    bytes: Vec<u8>,
    /// Where each restart interval starts, and where the last ends.
    bounds: Vec<usize>,
}

impl Scan {
    /// `data` must go on to a marker that ends the scan.
    pub fn unpack(&mut self, mut data: &[u8]) -> Result<(), Fault> {
        self.bytes.clear();
        self.bytes.reserve_exact(data.len() + SLACK);
        self.bounds.clear();
        self.bounds.push(0);
        loop {
            let at = memchr::memchr(0xff, data).ok_or_else(Fault::cut_short)?;
            self.bytes.extend(&data[..at]);
            data = &data[at + 1..];
            match *data.first().ok_or_else(Fault::cut_short)? {
                0 => self.bytes.push(0xff),
                0xff => continue,
                restart @ 0xd0..=0xd7 if usize::from(restart & 7) == (self.bounds.len() - 1) % 8 => {
                    self.bounds.push(self.bytes.len());
                }
                _ => break,
            }
            data = &data[1..];
        }
        self.bounds.push(self.bytes.len());
        self.bytes.resize(self.bytes.len() + SLACK, 0);
        Ok(())
    }

    pub fn intervals(&self) -> impl Iterator<Item = Bits<'_>> {
        self.bounds.windows(2).map(|bounds| Bits { rest: &self.bytes[bounds[0]..bounds[1] + SLACK], held: 0, count: 0 })
    }
}

/// Reads one restart interval, which is followed by `SLACK` more bytes.
#[derive(Clone, Copy)]
pub(super) struct Bits<'a> {
    rest: &'a [u8],
    /// The next `count` bits, from the highest down.
    held: u64,
    count: u32,
}

impl Bits<'_> {
    pub const EMPTY: Self = Self { rest: &[], held: 0, count: 0 };

    pub fn is_past_the_end(&self) -> bool {
        8 * self.rest.len() + (self.count as usize) < 8 * SLACK
    }

    /// After the last unit of the interval that began as `start`. Zeros may pad it, but not stand in for its end.
    pub fn check_used_up(&self, start: Self) -> Result<(), Fault> {
        let data = &start.rest[..start.rest.len() - SLACK];
        let used = start.rest.len() - self.rest.len() - self.count as usize / 8;
        let unpadded = data.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let left_over = data.len() - used;
        if left_over > MOST_LEFT_OVER && used.abs_diff(unpadded) > MOST_LEFT_OVER {
            return Err(Fault::Data(format!("they end {left_over} bytes before their data does")));
        }
        Ok(())
    }

    /// Leaves at least 56 bits held.
    #[inline(always)]
    fn refill(&mut self) -> Result<(), Invalid> {
        self.held |= u64::from_be_bytes(*self.rest.first_chunk().ok_or(Invalid)?) >> self.count;
        self.rest = &self.rest[(!self.count as usize >> 3) & 7..];
        self.count |= 56;
        Ok(())
    }

    #[inline(always)]
    fn pass(&mut self, bits: u8) {
        (self.held, self.count) = (self.held << bits, self.count - u32::from(bits));
    }

    /// Fills a `block` of zeros, or unless `KEEP` only passes over it. A block's first coefficient is stored as a
    /// change to the `level` of the one before.
    #[inline(always)]
    pub fn read_block<const KEEP: bool>(
        &mut self,
        (first, others): (&FirstCodes, &OtherCodes),
        level: &mut i16,
        block: &mut Block,
    ) -> Result<(), Invalid> {
        self.refill()?;
        let entry = first.find(self.held);
        let entry = if entry.is_long() { first.find_long(self.held).ok_or(Invalid)? } else { entry };
        *level = level.wrapping_add(entry.last_value(self.held));
        self.pass(entry.bits);
        block.0[0] = *level;
        let (mut at, mut entry) = (0u8, others.find(self.held));
        loop {
            for refills in [true, false] {
                let (middle, end) = (at + entry.first_step, at + entry.step);
                let values = [entry.first_value, entry.last_value(self.held)];
                let places = [ZIGZAG[usize::from(middle)], ZIGZAG[usize::from(end)]];
                let mut keep = || {
                    if KEEP {
                        block.0[usize::from(places[0])] = values[0];
                        block.0[usize::from(places[1])] = values[1];
                    }
                };
                if end >= 63 {
                    if entry.is_long() {
                        entry = others.find_long(self.held).ok_or(Invalid)?;
                        break;
                    }
                    keep();
                    // After the last coefficient, what looks like a second symbol belongs to the next block.
                    let (bits, end) = if middle >= 63 { (entry.first_bits, middle) } else { (entry.bits, end) };
                    self.pass(bits);
                    return if end == 63 || end - at >= TO_THE_END { Ok(()) } else { Err(Invalid) };
                }
                self.pass(entry.bits);
                if refills {
                    self.refill()?;
                }
                // The lookup comes first, since in a virtual machine a load often waits for the stores before it.
                (at, entry) = (end, others.find(self.held));
                keep();
            }
        }
    }
}
