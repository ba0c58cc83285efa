//! Steps on small blocks of numbers, for which the compiler does not find the vector instructions by itself.

use std::array::from_fn;
#[cfg(target_arch = "x86_64")]
use {bytemuck::cast, std::arch::x86_64::*};

/// An answer of [`super::wide`] that the compiler knows, so that only one path of each step is left in a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Wide(bool);

/// [`super::dispatch`], for a kernel that takes these steps.
#[inline(always)]
pub(crate) fn dispatch(kernel: impl FnOnce(Wide)) {
    if !super::wide() {
        return kernel(Wide(false));
    }
    super::dispatch(
        #[inline(always)]
        || kernel(Wide(true)),
    );
}

pub(crate) type Pairs = [[i16; 2]; 8];

/// The sum of each pair, after its values are multiplied by the `weights`.
#[inline(always)]
pub(crate) fn weighted_sums(pairs: Pairs, weights: [i16; 2], Wide(wide): Wide) -> [i32; 8] {
    #[cfg(target_arch = "x86_64")]
    if wide {
        // SAFETY: `wide` found AVX2.
        return cast(unsafe { _mm256_madd_epi16(cast(pairs), _mm256_set1_epi32(cast(weights))) });
    }
    let [first, second] = weights.map(i32::from);
    pairs.map(|[a, b]| (i32::from(a) * first).wrapping_add(i32::from(b) * second))
}

/// The columns, two at a time, with each value clamped to 16 bits.
#[inline(always)]
pub(crate) fn column_pairs(block: [[i32; 8]; 8], Wide(wide): Wide) -> [Pairs; 4] {
    #[cfg(target_arch = "x86_64")]
    if wide {
        // SAFETY: `wide` found AVX2.
        return cast(unsafe { column_pairs_avx2(cast(block)) });
    }
    from_fn(|pair| block.map(|row| from_fn(|at| row[2 * pair + at].clamp(i16::MIN.into(), i16::MAX.into()) as i16)))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn column_pairs_avx2(rows: [__m256i; 8]) -> [__m256i; 4] {
    // Of four rows, pairs 0 and 2, and then pairs 1 and 3.
    let of_four = |a, b, c, d| {
        let (upper, lower) = (cast(_mm256_packs_epi32(a, b)), cast(_mm256_packs_epi32(c, d)));
        [cast(_mm256_shuffle_ps::<0x88>(upper, lower)), cast(_mm256_shuffle_ps::<0xdd>(upper, lower))]
    };
    let (top, bottom) = (of_four(rows[0], rows[1], rows[2], rows[3]), of_four(rows[4], rows[5], rows[6], rows[7]));
    [
        _mm256_permute2x128_si256::<0x20>(top[0], bottom[0]),
        _mm256_permute2x128_si256::<0x20>(top[1], bottom[1]),
        _mm256_permute2x128_si256::<0x31>(top[0], bottom[0]),
        _mm256_permute2x128_si256::<0x31>(top[1], bottom[1]),
    ]
}

/// The columns, with each value clamped to a byte.
#[inline(always)]
pub(crate) fn column_bytes(block: [[i32; 8]; 8], Wide(wide): Wide) -> [[u8; 8]; 8] {
    #[cfg(target_arch = "x86_64")]
    if wide {
        // SAFETY: `wide` found AVX2.
        return cast(unsafe { column_bytes_avx2(cast(block)) });
    }
    from_fn(|column| block.map(|row| row[column].clamp(0, 255) as u8))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn column_bytes_avx2(rows: [__m256i; 8]) -> [__m256i; 2] {
    let by_column = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    // Each 32 bits of the result are one column of the four rows.
    let packed = |a, b, c, d| {
        _mm256_shuffle_epi8(_mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d)), by_column)
    };
    let (top, bottom) = (packed(rows[0], rows[1], rows[2], rows[3]), packed(rows[4], rows[5], rows[6], rows[7]));
    let (low, high) = (_mm256_unpacklo_epi32(top, bottom), _mm256_unpackhi_epi32(top, bottom));
    [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]
}

/// Fills `to` with every `APART`-th byte of `from`, which ends with the last of them, or does nothing and returns `false`.
#[inline(always)]
pub(crate) fn pick_bytes<const APART: usize>(from: &[u8], to: &mut [u8], backwards: bool) -> bool {
    #[cfg(target_arch = "x86_64")]
    if super::wide() && to.len() >= 32 {
        // SAFETY: `wide` found AVX2.
        unsafe { pick_bytes_avx2::<APART>(from, to, backwards) };
        return true;
    }
    false
}

/// Sixteen bytes are picked from `APART` loads of as many, of which the last ends with the last that is picked.
#[cfg(target_arch = "x86_64")]
const fn load_start(load: usize, apart: usize) -> usize {
    if load + 1 < apart { 16 * load } else { 15 * apart - 15 }
}

/// What is picked from each of those loads, for both halves of a block.
#[cfg(target_arch = "x86_64")]
const fn picks<const APART: usize>(backwards: bool) -> [[u8; 32]; APART] {
    let (mut picks, mut at) = ([[0; 32]; APART], 0);
    while at < 32 * APART {
        let place = if backwards { 15 - at % 16 } else { at % 16 };
        let pick = (place * APART).wrapping_sub(load_start(at / 32, APART));
        picks[at / 32][at % 32] = if pick < 16 { pick as u8 } else { 0x80 };
        at += 1;
    }
    picks
}

/// In blocks of 32, of which the last overlaps the one before. The compiler would leave up to 31 to a scalar loop.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn pick_bytes_avx2<const APART: usize>(from: &[u8], to: &mut [u8], backwards: bool) {
    let count = to.len();
    assert!(count >= 32 && from.len() == (count - 1) * APART + 1);
    let picks: &[_; APART] = if backwards { &const { picks(true) } } else { &const { picks(false) } };
    for first in (0..count).step_by(32).map(|first| first.min(count - 32)) {
        let (low, high, place) =
            if backwards { (first + 16, first, count - 32 - first) } else { (first, first + 16, first) };
        let mut block = _mm256_setzero_si256();
        for (load, &picks) in picks.iter().enumerate() {
            // SAFETY: the 16 bytes of each half end at or before the last that it picks.
            let bytes = unsafe {
                let at = |half: usize| from.as_ptr().add(half * APART + load_start(load, APART)).cast();
                _mm256_loadu2_m128i(at(high), at(low))
            };
            block = _mm256_or_si256(block, _mm256_shuffle_epi8(bytes, cast(picks)));
        }
        to[place..][..32].copy_from_slice(&cast::<_, [u8; 32]>(block));
    }
}

/// Writes the columns of `from`, whose rows start `stride` bytes apart, as the rows at the start of `to`.
pub(crate) fn transpose(from: &[u8], stride: usize, [height, width]: [usize; 2], to: &mut [u8]) {
    let to = &mut to[..height * width];
    #[cfg(target_arch = "x86_64")]
    if super::wide() && height >= 32 && width >= 16 {
        // SAFETY: `wide` found AVX2.
        return unsafe { transpose_avx2(from, stride, [height, width], to) };
    }
    for (column, to) in to.chunks_exact_mut(height).enumerate() {
        to.iter_mut().zip(from.chunks(stride)).for_each(|(to, row)| *to = row[column]);
    }
}

/// In blocks of 32 by 16, of which the last on each axis overlaps the one before.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn transpose_avx2(from: &[u8], stride: usize, [height, width]: [usize; 2], to: &mut [u8]) {
    assert!(height >= 32 && width >= 16 && from.len() >= (height - 1) * stride + width && to.len() == height * width);
    for left in (0..width).step_by(16).map(|left| left.min(width - 16)) {
        for top in (0..height).step_by(32).map(|top| top.min(height - 32)) {
            let mut rows = [_mm256_setzero_si256(); 16];
            for (at, row) in rows.iter_mut().enumerate() {
                // SAFETY: the block lies within `from`.
                *row = unsafe {
                    let upper = from.as_ptr().add((top + at) * stride + left);
                    _mm256_loadu2_m128i(upper.add(16 * stride).cast(), upper.cast())
                };
            }
            for _ in 0..4 {
                let before = rows;
                for at in 0..8 {
                    rows[2 * at] = _mm256_unpacklo_epi8(before[at], before[at + 8]);
                    rows[2 * at + 1] = _mm256_unpackhi_epi8(before[at], before[at + 8]);
                }
            }
            for (at, &row) in rows.iter().enumerate() {
                // SAFETY: the turned block lies within `to`.
                unsafe { _mm256_storeu_si256(to.as_mut_ptr().add((left + at) * height + top).cast(), row) };
            }
        }
    }
}
