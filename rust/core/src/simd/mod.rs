//! Picks vector instructions at run time. Kernels are plain loops compiled twice, so both paths give the same bits.
#![allow(unsafe_code)]

pub(crate) mod blocks;

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// One of the three values below. Kernels ask for each line of a window, so the answer is a single load.
static KERNELS: AtomicU8 = AtomicU8::new(UNKNOWN);
const UNKNOWN: u8 = 0;
const PORTABLE: u8 = 1;
const WIDE: u8 = 2;

/// Forces the portable kernels, so that tests can compare them with the wide ones.
pub fn force_portable(portable: bool) {
    KERNELS.store(if portable { PORTABLE } else { UNKNOWN }, Relaxed);
}

/// Whether the AVX2 kernels are in use.
#[inline(always)]
pub fn wide() -> bool {
    let kernels = KERNELS.load(Relaxed);
    cfg!(target_arch = "x86_64") && (kernels == WIDE || (kernels == UNKNOWN && detect()))
}

#[cold]
fn detect() -> bool {
    #[cfg(target_arch = "x86_64")]
    let found =
        is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") && is_x86_feature_detected!("popcnt");
    #[cfg(not(target_arch = "x86_64"))]
    let found = false;
    KERNELS.store(if found { WIDE } else { PORTABLE }, Relaxed);
    found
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

/// [`stream`] for whole lines, which `to` must be aligned to, with a line of `next` asked for with each.
#[inline(always)]
pub(crate) fn stream_lines(to: &mut [[u8; 64]], from: &[[u8; 64]], next: *const u8) {
    #[cfg(target_arch = "x86_64")]
    if wide() {
        // SAFETY: `wide` found AVX2.
        return unsafe { stream_lines_avx2(to, from, Ahead { start: next, len: usize::MAX }) };
    }
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
#[inline]
fn stream_lines_avx2(lines: &mut [[u8; 64]], sources: &[[u8; 64]], ahead: Ahead) {
    use std::arch::x86_64::{_mm256_loadu_si256, _mm256_stream_si256};
    assert!(lines.is_empty() || lines.as_ptr().addr().is_multiple_of(64));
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
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn stream_avx2(to: &mut [u8], from: &[u8], ahead: Ahead) {
    assert_eq!(to.len(), from.len());
    let head = to.as_ptr().align_offset(64).min(to.len());
    if head > 0 {
        to[..head].copy_from_slice(&from[..head]);
    }
    let (lines, tail) = to[head..].as_chunks_mut::<64>();
    let (sources, source_tail) = from[head..].as_chunks::<64>();
    stream_lines_avx2(lines, sources, ahead);
    if !tail.is_empty() {
        tail.copy_from_slice(source_tail);
    }
}

/// Copies bytes that another core has written. A processor's own prefetching stops at the end of each small page.
///
/// # Panics
/// If the lengths differ.
pub fn copy(to: &mut [u8], from: &[u8]) {
    const PAGE: usize = 4096;
    /// More bytes than this would only push others out of the cache.
    const CACHED: usize = 8 << 20;
    assert_eq!(to.len(), from.len());
    let (head, around_cache) = (to.as_ptr().align_offset(64).min(to.len()), to.len() > CACHED);
    to[..head].copy_from_slice(&from[..head]);
    for (to, from) in to[head..].chunks_mut(PAGE).zip(from[head..].chunks(PAGE)) {
        let next = from.as_ptr().wrapping_add(PAGE);
        if around_cache { stream(to, from, Ahead { start: next, len: PAGE }) } else { copy_ahead(to, from, next) }
    }
    fence();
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
