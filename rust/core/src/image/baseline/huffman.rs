//! Huffman tables, in a form that gives the places, values and length of two coefficients with one lookup.
//!
//! Each lookup must wait for the one before, so their number is what decoding costs.

/// The most bits of a coefficient.
const MOST_VALUE_BITS: u8 = 11;
/// The step of a symbol that ends its block.
pub(super) const TO_THE_END: u8 = 63;

/// One symbol, which is a code with the value that follows it, or two. It has at most 27 bits.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub(super) struct Entry {
    /// The length of it all.
    pub bits: u8,
    /// How far its last coefficient lies after the one before the entry.
    pub step: u8,
    /// Added to those bits, this removes all but the last value and gives that its sign.
    bias: i16,
    /// As above for the first symbol alone, with its value if a second follows.
    pub first_bits: u8,
    pub first_step: u8,
    pub first_value: i16,
}

impl Entry {
    /// For a symbol that needs more bits to be told. It looks like a block's end, so the loop has one test for both.
    const LONG: Self = Self { bits: 0, step: TO_THE_END, bias: 0, first_bits: 0, first_step: 0, first_value: 0 };

    #[inline(always)]
    pub fn is_long(&self) -> bool {
        self.bits == 0
    }

    /// From the bits that begin with it.
    #[inline(always)]
    pub fn last_value(&self, bits: u64) -> i16 {
        (bits.wrapping_shr(u32::from(self.bits).wrapping_neg()) as i16).wrapping_add(self.bias)
    }
}

/// The codes of a block's first coefficient, and of the others. Two of each fit the fastest cache.
pub(super) type FirstCodes = Codes<256>;
pub(super) type OtherCodes = Codes<2048>;

pub(super) struct Codes<const LEN: usize> {
    /// By the next `WINDOW` bits.
    short: [Entry; LEN],
    /// The symbols that need more bits to be told, in order, each with the last 17 bits that begin with it.
    long: Vec<(u32, Entry)>,
}

impl<const LEN: usize> Codes<LEN> {
    const WINDOW: u8 = LEN.ilog2() as u8;

    /// `counts` has the number of codes of each length. `None` if they are no prefix code.
    pub fn new(counts: &[u8; 16], symbols: &[u8], is_for_first: bool) -> Option<Self> {
        let mut codes = Self { short: [Entry::LONG; LEN], long: Vec::new() };
        let lengths = (1u8..).zip(counts).flat_map(|(len, &count)| std::iter::repeat_n(len, count.into()));
        // Each code stands for a stretch of the numbers of 17 bits, which include the first bit of its value.
        let (mut start, mut telling_bits) = (0u32, [u8::MAX; LEN]);
        for (len, &byte) in lengths.zip(symbols) {
            let (zeros, value_bits) = if is_for_first { (0, byte) } else { (byte >> 4, byte & 15) };
            let half = 1 << (16 - len);
            if start + 2 * half > 1 << 17 || value_bits > MOST_VALUE_BITS {
                return None;
            }
            let (bits, step) = (len + value_bits, if value_bits == 0 && zeros < 15 { TO_THE_END } else { zeros + 1 });
            let code = (start >> (17 - len) << value_bits) as i16;
            // A value whose first bit is 0 is negative.
            for offset in [1 - (1 << value_bits), 0i16] {
                let bias = offset.wrapping_sub(code);
                let entry = Entry { bits, step, bias, first_bits: bits, first_step: step, first_value: 0 };
                if len < Self::WINDOW {
                    let [first, end] = [start, start + half].map(|at| at as usize >> (17 - Self::WINDOW));
                    codes.short[first..end].fill(entry);
                    telling_bits[first..end].fill(bits.min(len + 1));
                } else {
                    codes.long.push((start + half - 1, entry));
                }
                start += half;
            }
        }
        if !is_for_first {
            codes.join_pairs(&telling_bits);
        }
        Some(codes)
    }

    /// `telling_bits` has how many bits of each window are enough to know its entry.
    fn join_pairs(&mut self, telling_bits: &[u8; LEN]) {
        let single = self.short;
        for (window, first) in self.short.iter_mut().enumerate() {
            let next = (window << first.bits) % LEN;
            if first.step != TO_THE_END && telling_bits[next].saturating_add(first.bits) <= Self::WINDOW {
                let (second, taken) = (single[next], window >> (Self::WINDOW - first.bits));
                first.first_value = (taken as i16).wrapping_add(first.bias);
                first.bias = second.bias.wrapping_sub((taken << second.bits) as i16);
                (first.bits, first.step) = (first.bits + second.bits, first.step + second.step);
            }
        }
    }

    /// The entry that these bits begin with, unless it [`Entry::is_long`].
    #[inline(always)]
    pub fn find(&self, bits: u64) -> Entry {
        self.short[(bits >> (64 - Self::WINDOW)) as usize]
    }

    #[cold]
    #[inline(always)]
    pub fn find_long(&self, bits: u64) -> Option<Entry> {
        self.long.iter().find(|&&(last, _)| (bits >> 47) as u32 <= last).map(|&(_, entry)| entry)
    }
}
