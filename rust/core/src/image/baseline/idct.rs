//! The inverse cosine transform of a block, by the method of Loeffler, Ligtenberg and Moschytz.
//!
//! The constants and the rounding are those of libjpeg's accurate integer transform, since the result must be its too.

use crate::simd;
use std::num::Wrapping;

/// The fraction bits of the constants, and those that the first pass keeps.
const FRACTION: usize = 13;
const KEPT: usize = 2;

/// Writes 8 lines of 8 values, `stride` apart.
#[inline(always)]
pub(super) fn invert(coefficients: &[i16; 64], steps: &[i32; 64], to: &mut [u8], stride: usize, wide: simd::Wide) {
    let mut block = [[0; 8]; 8];
    for (to, (&coefficient, step)) in block.as_flattened_mut().iter_mut().zip(coefficients.iter().zip(steps)) {
        *to = i32::from(coefficient) * step;
    }
    let block = simd::transposed(down_columns(&block, FRACTION - KEPT, 0), wide);
    let lines = simd::transposed_bytes(down_columns(&block, FRACTION + KEPT + 3, 128), wide);
    for (number, line) in lines.iter().enumerate() {
        to[number * stride..][..8].copy_from_slice(line);
    }
}

/// Transforms each column, drops `shift` bits, and adds `offset`. Damaged data may overflow.
#[inline(always)]
fn down_columns(from: &[[i32; 8]; 8], shift: usize, offset: i32) -> [[i32; 8]; 8] {
    let mut to = [[0; 8]; 8];
    let (times, rounding) = (|value, factor| value * Wrapping(factor), Wrapping((2 * offset + 1) << (shift - 1)));
    for column in 0..8 {
        let x = |row: usize| Wrapping(from[row][column]);
        let (sum, difference) = (((x(0) + x(4)) << FRACTION) + rounding, ((x(0) - x(4)) << FRACTION) + rounding);
        let shared = times(x(2) + x(6), 4433);
        let (outer, inner) = (shared + times(x(2), 6270), shared - times(x(6), 15137));
        let even = [sum + outer, difference + inner, difference - inner, sum - outer];

        let shared = times(x(1) + x(3) + x(5) + x(7), 9633);
        let (of_1_7, of_3_5) = (times(x(1) + x(7), 7373), times(x(3) + x(5), 20995));
        let (of_3_7, of_1_5) = (shared - times(x(3) + x(7), 16069), shared - times(x(1) + x(5), 3196));
        let odd = [
            times(x(1), 12299) - of_1_7 + of_1_5,
            times(x(3), 25172) - of_3_5 + of_3_7,
            times(x(5), 16819) - of_3_5 + of_1_5,
            times(x(7), 2446) - of_1_7 + of_3_7,
        ];
        for row in 0..4 {
            to[row][column] = (even[row] + odd[row]).0 >> shift;
            to[7 - row][column] = (even[row] - odd[row]).0 >> shift;
        }
    }
    to
}
