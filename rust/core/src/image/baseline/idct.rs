//! The inverse cosine transform of a block.
//!
//! The weights and the rounding are those of libjpeg's accurate integer transform, since the result must be its too.

use crate::simd::blocks::{Pairs, Wide, column_bytes, column_pairs, weighted_sums};

/// The fraction bits of the weights, and those that the first pass keeps.
const FRACTION: usize = 13;
const KEPT: usize = 2;

/// Where a coefficient belongs among a block's 64. Frequencies lie in the pairs that are weighted together: 0 with 4,
/// 2 with 6, 1 with 3, and 5 with 7.
pub(super) const fn place(row: usize, column: usize) -> u8 {
    const RANK: [u8; 8] = [0, 4, 2, 5, 1, 6, 3, 7];
    16 * (RANK[row] / 2) + 2 * RANK[column] + RANK[row] % 2
}

/// Writes 8 lines of 8 values, `stride` apart.
#[inline(always)]
pub(super) fn invert(coefficients: &[i16; 64], steps: &[i16; 64], to: &mut [u8], stride: usize, wide: Wide) {
    let mut block = *coefficients;
    block.iter_mut().zip(steps).for_each(|(coefficient, &step)| *coefficient = coefficient.wrapping_mul(step));
    let block = column_pairs(pass(bytemuck::cast(block), FRACTION - KEPT, 0, wide), wide);
    let lines = column_bytes(pass(block, FRACTION + KEPT + 3, 128, wide), wide);
    for (number, line) in lines.iter().enumerate() {
        to[number * stride..][..8].copy_from_slice(line);
    }
}

/// Transforms 8 lines side by side, drops `shift` bits, and adds `offset`. Damaged data may overflow.
#[inline(always)]
fn pass([of_0_4, of_2_6, of_1_3, of_5_7]: [Pairs; 4], shift: usize, offset: i32, wide: Wide) -> [[i32; 8]; 8] {
    // What each pair gives to the first four values. The last four mirror them, with the odd frequencies negated.
    const WEIGHTS: [[[i16; 2]; 4]; 4] = [
        [[8192, 8192], [10703, 4433], [11363, 9633], [6437, 2260]],
        [[8192, -8192], [4433, -10704], [9633, -2259], [-11362, -6436]],
        [[8192, -8192], [-4433, 10704], [6437, -11362], [2261, 9633]],
        [[8192, 8192], [-10703, -4433], [2260, -6436], [9633, -11363]],
    ];
    let (mut to, rounding) = ([[0; 8]; 8], (2 * offset + 1) << (shift - 1));
    for (at, weights) in WEIGHTS.into_iter().enumerate() {
        let even = [weighted_sums(of_0_4, weights[0], wide), weighted_sums(of_2_6, weights[1], wide)];
        let odd = [weighted_sums(of_1_3, weights[2], wide), weighted_sums(of_5_7, weights[3], wide)];
        for line in 0..8 {
            let (even, odd) = (even[0][line] + rounding + even[1][line], odd[0][line] + odd[1][line]);
            to[at][line] = even.wrapping_add(odd) >> shift;
            to[7 - at][line] = even.wrapping_sub(odd) >> shift;
        }
    }
    to
}
