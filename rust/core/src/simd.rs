//! Picks vector instructions at run time. Kernels are plain loops compiled twice, so both paths give the same bits.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static PORTABLE: AtomicBool = AtomicBool::new(false);

/// Forces the portable kernels, so that tests can compare them with the wide ones.
pub fn force_portable(portable: bool) {
    PORTABLE.store(portable, Relaxed);
}

/// Whether the AVX2 kernels are in use.
#[inline]
pub fn wide() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("bmi2")
        && is_x86_feature_detected!("popcnt")
        && !PORTABLE.load(Relaxed);
    #[cfg(not(target_arch = "x86_64"))]
    false
}

/// Runs `kernel` as compiled for this processor. Mark the closure, and what it calls, `#[inline(always)]`.
#[inline(always)]
pub(crate) fn dispatch<R>(kernel: impl FnOnce() -> R) -> R {
    #[cfg(target_arch = "x86_64")]
    if wide() {
        #[target_feature(enable = "avx2,bmi2,popcnt")]
        fn with_avx2<R>(kernel: impl FnOnce() -> R) -> R {
            kernel()
        }
        // SAFETY: `wide` found these features.
        return unsafe { with_avx2(kernel) };
    }
    kernel()
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
fn prefetch_line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

/// Asks for `len` bytes at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: *const u8, len: usize) {
    for offset in (0..len).step_by(64) {
        prefetch_line(address.wrapping_add(offset));
    }
    if !len.is_power_of_two() {
        prefetch_line(address.wrapping_add(len).wrapping_sub(1));
    }
}

/// Copies, asking for a line of `next` and a coming line of `to` with each line. Asking for many at once only stalls;
/// spread out like this, it beats `memcpy` with a prefetch by a sixth.
#[inline(always)]
pub(crate) fn copy_ahead(to: &mut [u8], from: &[u8], next: *const u8) {
    let (Some(last), true) = (from.last_chunk::<64>(), to.len() == from.len()) else {
        prefetch_line(next);
        return to.copy_from_slice(from);
    };
    dispatch(
        #[inline(always)]
        || {
            for (number, (to, from)) in to.as_chunks_mut::<64>().0.iter_mut().zip(from.as_chunks::<64>().0).enumerate()
            {
                prefetch_line(next.wrapping_add(64 * number));
                prefetch_line(to.as_ptr().wrapping_add(1024));
                *to = *from;
            }
            prefetch_line(next.wrapping_add(from.len() - 1));
            to[from.len() - 64..].copy_from_slice(last);
        },
    );
}

/// Bytes that will be wanted soon. They need not be valid.
#[derive(Clone, Copy)]
pub(crate) struct Ahead {
    pub start: *const u8,
    pub len: usize,
}

impl Ahead {
    pub const NONE: Self = Self { start: std::ptr::null(), len: 0 };
}

/// Copies around the cache, which is faster for batches that do not fit in it, and asks for a line of `ahead` with
/// each line, so that reading overlaps writing. Call [`fence`] before another thread may read `to`.
#[inline]
pub(crate) fn stream(to: &mut [u8], from: &[u8], ahead: Ahead) {
    #[cfg(target_arch = "x86_64")]
    if wide() {
        // SAFETY: `wide` found AVX2.
        return unsafe { stream_avx2(to, from, ahead) };
    }
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn stream_avx2(to: &mut [u8], from: &[u8], ahead: Ahead) {
    use std::arch::x86_64::{_mm256_loadu_si256, _mm256_stream_si256};
    assert_eq!(to.len(), from.len());
    let head = to.as_ptr().align_offset(64).min(to.len());
    if head > 0 {
        to[..head].copy_from_slice(&from[..head]);
    }
    let (lines, tail) = to[head..].as_chunks_mut::<64>();
    let (sources, source_tail) = from[head..].as_chunks::<64>();
    for (number, (line, source)) in lines.iter_mut().zip(sources).enumerate() {
        if 64 * number < ahead.len {
            prefetch_line(ahead.start.wrapping_add(64 * number));
        }
        for half in [0, 32] {
            // SAFETY: both are 64 bytes long, and `line` is aligned to 64.
            unsafe {
                let value = _mm256_loadu_si256(source.as_ptr().add(half).cast());
                _mm256_stream_si256(line.as_mut_ptr().add(half).cast(), value);
            }
        }
    }
    if !tail.is_empty() {
        tail.copy_from_slice(source_tail);
    }
}

/// Orders earlier [`stream`] copies before later stores.
#[inline]
pub(crate) fn fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// An answer of [`wide`], for kernels that are too short to ask each time.
#[derive(Clone, Copy)]
pub(crate) struct Wide(bool);

impl Wide {
    pub fn detect() -> Self {
        Self(wide())
    }
}

/// Swaps rows and columns.
#[inline(always)]
pub(crate) fn transposed(block: [[i32; 8]; 8], Wide(wide): Wide) -> [[i32; 8]; 8] {
    #[cfg(target_arch = "x86_64")]
    if wide {
        // SAFETY: `wide` found AVX2.
        return bytemuck::cast(unsafe { transposed_avx2(bytemuck::cast(block)) });
    }
    std::array::from_fn(|row| std::array::from_fn(|column| block[column][row]))
}

/// The same as [`transposed`], with each value clamped to a byte.
#[inline(always)]
pub(crate) fn transposed_bytes(block: [[i32; 8]; 8], Wide(wide): Wide) -> [[u8; 8]; 8] {
    #[cfg(target_arch = "x86_64")]
    if wide {
        // SAFETY: `wide` found AVX2.
        return bytemuck::cast(unsafe { transposed_bytes_avx2(bytemuck::cast(block)) });
    }
    std::array::from_fn(|row| std::array::from_fn(|column| block[column][row].clamp(0, 255) as u8))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn transposed_avx2(rows: [std::arch::x86_64::__m256i; 8]) -> [std::arch::x86_64::__m256i; 8] {
    use std::arch::x86_64::*;
    // Transposes each half of four rows.
    let halves = |[a, b, c, d]: [__m256i; 4]| {
        let (low, high) = (
            [_mm256_unpacklo_epi32(a, b), _mm256_unpacklo_epi32(c, d)],
            [_mm256_unpackhi_epi32(a, b), _mm256_unpackhi_epi32(c, d)],
        );
        [
            _mm256_unpacklo_epi64(low[0], low[1]),
            _mm256_unpackhi_epi64(low[0], low[1]),
            _mm256_unpacklo_epi64(high[0], high[1]),
            _mm256_unpackhi_epi64(high[0], high[1]),
        ]
    };
    let (top, bottom) = (halves([rows[0], rows[1], rows[2], rows[3]]), halves([rows[4], rows[5], rows[6], rows[7]]));
    let mut columns = rows;
    for at in 0..4 {
        columns[at] = _mm256_permute2x128_si256::<0x20>(top[at], bottom[at]);
        columns[at + 4] = _mm256_permute2x128_si256::<0x31>(top[at], bottom[at]);
    }
    columns
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn transposed_bytes_avx2(rows: [std::arch::x86_64::__m256i; 8]) -> [std::arch::x86_64::__m256i; 2] {
    use std::arch::x86_64::*;
    let by_column = _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    // Each 32 bits of the result are one column of the four rows.
    let packed = |a, b, c, d| {
        _mm256_shuffle_epi8(_mm256_packus_epi16(_mm256_packs_epi32(a, b), _mm256_packs_epi32(c, d)), by_column)
    };
    let (top, bottom) = (packed(rows[0], rows[1], rows[2], rows[3]), packed(rows[4], rows[5], rows[6], rows[7]));
    let (low, high) = (_mm256_unpacklo_epi32(top, bottom), _mm256_unpackhi_epi32(top, bottom));
    [_mm256_permute2x128_si256::<0x20>(low, high), _mm256_permute2x128_si256::<0x31>(low, high)]
}
