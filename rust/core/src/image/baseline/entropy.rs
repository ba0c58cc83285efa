//! From a scan's bytes to each block's coefficients (ITU-T T.81, annex F.2).

use crate::image::Fault;

/// Codes of up to so many bits are found with one lookup.
const SHORT: u32 = 11;
/// The most bits of a coefficient. Two codes of 16 bits with one each fit in what a refill gives.
const MOST_VALUE_BITS: u8 = 11;
/// More bytes than one unit can take, so that the end need not be looked for within one.
const SLACK: usize = 2048;
/// A step from any coefficient to the last or beyond.
const TO_THE_END: u16 = 63;

/// Where in a block each coefficient lies, in the order of the scan. Steps past the last lead to a spare place.
pub(super) const ZIGZAG: [u8; 128] = {
    let (mut places, mut at) = ([64; 128], 0);
    let (mut row, mut column) = (0, 0);
    while at < 64 {
        places[at] = 8 * row + column;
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

/// The coefficients of a block, row by row, and the spare place.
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

/// What a code stands for. From the lowest bit: 6 for the length of the code and its value together, 4 for that of the
/// value, and 6 for the step to its coefficient. It is 0 if there is no such code.
#[derive(Clone, Copy)]
struct Symbol(u16);

impl Symbol {
    #[inline(always)]
    fn bits(self) -> u32 {
        u32::from(self.0) & 63
    }

    #[inline(always)]
    fn step(self) -> usize {
        usize::from(self.0 >> 10)
    }

    /// Its value, from the bits that begin with its code. A value whose first bit is 0 is negative.
    #[inline(always)]
    fn value(self, bits: u64) -> i16 {
        let all = (1 << (self.0 >> 6 & 15)) - 1;
        let value = bits.rotate_left(self.bits()) as u32 & all;
        value.wrapping_sub(if 2 * value > all { 0 } else { all }) as i16
    }
}

/// A Huffman table.
pub(super) struct Codes {
    /// By the next `SHORT` bits.
    short: Box<[Symbol; 1 << SHORT]>,
    /// The longer codes in order, each with the last 16 bits that begin with it.
    long: Vec<(u16, Symbol)>,
}

impl Codes {
    /// `counts` has the number of codes of each length. `None` if they are no prefix code.
    pub fn new(counts: &[u8; 16], symbols: &[u8], is_for_first: bool) -> Option<Self> {
        let mut codes = Self { short: Box::new([Symbol(0); 1 << SHORT]), long: Vec::new() };
        let lengths = (1..).zip(counts).flat_map(|(len, &count)| std::iter::repeat_n(len, count.into()));
        let mut start = 0usize;
        for (len, &byte) in lengths.zip(symbols) {
            let (zeros, value_bits) = if is_for_first { (0, byte) } else { (byte >> 4, byte & 15) };
            let step = if value_bits == 0 && zeros < 15 { TO_THE_END } else { u16::from(zeros) + 1 };
            let end = start + (1 << (16 - len));
            if end > 1 << 16 || value_bits > MOST_VALUE_BITS {
                return None;
            }
            let symbol = Symbol(step << 10 | u16::from(value_bits) << 6 | (len as u16 + u16::from(value_bits)));
            if len <= SHORT {
                codes.short[start >> (16 - SHORT)..end >> (16 - SHORT)].fill(symbol);
            } else {
                codes.long.push(((end - 1) as u16, symbol));
            }
            start = end;
        }
        Some(codes)
    }

    #[inline(always)]
    fn find(&self, bits: u64) -> Result<Symbol, Invalid> {
        match self.short[(bits >> (64 - SHORT)) as usize] {
            Symbol(0) => {
                let found = self.long.iter().find(|&&(last, _)| (bits >> 48) as u16 <= last);
                found.map(|&(_, symbol)| symbol).ok_or(Invalid)
            }
            symbol => Ok(symbol),
        }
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

    /// Leaves at least 56 bits held.
    #[inline(always)]
    fn refill(&mut self) -> Result<(), Invalid> {
        self.held |= u64::from_be_bytes(*self.rest.first_chunk().ok_or(Invalid)?) >> self.count;
        self.rest = &self.rest[(!self.count as usize >> 3) & 7..];
        self.count |= 56;
        Ok(())
    }

    #[inline(always)]
    fn take(&mut self, codes: &Codes) -> Result<(Symbol, i16), Invalid> {
        let symbol = codes.find(self.held)?;
        let value = symbol.value(self.held);
        (self.held, self.count) = (self.held << symbol.bits(), self.count - symbol.bits());
        Ok((symbol, value))
    }

    /// Fills a `block` of zeros, or unless `KEEP` only passes over it. A block's first coefficient is stored as a
    /// change to the `level` of the one before.
    #[inline(always)]
    pub fn read_block<const KEEP: bool>(
        &mut self,
        [first, others]: &[Codes; 2],
        level: &mut i16,
        block: &mut Block,
    ) -> Result<(), Invalid> {
        self.refill()?;
        *level = level.wrapping_add(self.take(first)?.1);
        block.0[0] = *level;
        let mut at = 0;
        loop {
            for refills in [true, false] {
                let (symbol, value) = self.take(others)?;
                at += symbol.step();
                if KEEP {
                    block.0[usize::from(ZIGZAG[at % 128])] = value;
                }
                if at >= 63 {
                    return if at == 63 || symbol.step() == usize::from(TO_THE_END) { Ok(()) } else { Err(Invalid) };
                }
                if refills {
                    self.refill()?;
                }
            }
        }
    }
}
