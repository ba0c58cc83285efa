//! Conversions between types. They round as torch does: once from float64, and from integers through float32.

use super::{Number, map};
use crate::{format::DType, simd};
use half::{f16, slice::HalfFloatSliceExt};

type Kernel = fn(&[u8], &mut [u8]);

/// One direct conversion.
#[derive(Clone, Copy, Debug)]
pub struct Cast {
    kernel: Kernel,
    /// The type that it gives.
    pub to: DType,
}

macro_rules! kernel {
    ($function:expr) => {
        (|from, to| {
            simd::dispatch(
                #[inline(always)]
                || map(from, to, $function),
            )
        }) as Kernel
    };
}

macro_rules! from_primitive {
    ($from:ty, $to:expr) => {
        match $to {
            DType::Bool => kernel!(|x: $from| u8::from(x != 0 as $from)),
            DType::Int8 => kernel!(|x: $from| x as i8),
            DType::Int16 => kernel!(|x: $from| x as i16),
            DType::Int32 => kernel!(|x: $from| x as i32),
            DType::Int64 => kernel!(|x: $from| x as i64),
            DType::UInt8 => kernel!(|x: $from| x as u8),
            DType::UInt16 => kernel!(|x: $from| x as u16),
            DType::UInt32 => kernel!(|x: $from| x as u32),
            DType::UInt64 => kernel!(|x: $from| x as u64),
            DType::Float32 => kernel!(|x: $from| x as f32),
            DType::Float64 => kernel!(|x: $from| x as f64),
            _ => return None,
        }
    };
}

impl Cast {
    /// The conversions that lead from one type to another, if any do.
    pub fn chain(from: DType, to: DType) -> Option<Vec<Self>> {
        if from == to {
            return Some(Vec::new());
        }
        if from == DType::Float64 && matches!(to, DType::Float16 | DType::BFloat16) {
            return Some(vec![
                Self { kernel: kernel!(narrow_to_odd), to: DType::Float32 },
                Self::direct(DType::Float32, to)?,
            ]);
        }
        let through = |middle| Some(vec![Self::direct(from, middle)?, Self::direct(middle, to)?]);
        Self::direct(from, to).map(|cast| vec![cast]).or_else(|| through(DType::Float32))
    }

    #[allow(clippy::unnecessary_cast, reason = "the macro covers every pair of types")]
    fn direct(from: DType, to: DType) -> Option<Self> {
        use DType::*;
        let kernel = match (from, to) {
            (Float32, Float16) => narrow_to_f16,
            (Float16, Float32) => widen_f16,
            (Float32, BFloat16) => kernel!(narrow_to_bf16),
            (BFloat16, Float32) => kernel!(|x: u16| u32::from(x) << 16),
            (Complex64, Complex128) => kernel!(|x: f32| f64::from(x)),
            (Complex128, Complex64) => kernel!(|x: f64| x as f32),
            (Bool | UInt8, _) => from_primitive!(u8, to),
            (UInt16, _) => from_primitive!(u16, to),
            (UInt32, _) => from_primitive!(u32, to),
            (UInt64, _) => from_primitive!(u64, to),
            (Int8, _) => from_primitive!(i8, to),
            (Int16, _) => from_primitive!(i16, to),
            (Int32, _) => from_primitive!(i32, to),
            (Int64, _) => from_primitive!(i64, to),
            (Float32, _) => from_primitive!(f32, to),
            (Float64, _) => from_primitive!(f64, to),
            _ => return None,
        };
        Some(Self { kernel, to })
    }

    /// `to` must have room for exactly the elements of `from`.
    #[inline]
    pub fn apply(&self, from: &[u8], to: &mut [u8]) {
        (self.kernel)(from, to);
    }
}

/// Rounds an inexact result to the neighbour with an odd last bit, so that rounding it again is like rounding once.
#[inline(always)]
fn narrow_to_odd(x: f64) -> f32 {
    let near = x as f32;
    let toward_zero = near.to_bits() - u32::from(f64::from(near).abs() > x.abs());
    if f64::from(near) == x || x.is_nan() { near } else { f32::from_bits(toward_zero | 1) }
}

/// Rounds to the nearest, ties to even.
#[inline(always)]
fn narrow_to_bf16(x: f32) -> u16 {
    let bits = x.to_bits();
    if x.is_nan() { 0x7FC0 } else { (bits.wrapping_add(0x7FFF + (bits >> 16 & 1)) >> 16) as u16 }
}

/// Runs `convert` on aligned copies, which the F16C routines of `half` need.
fn through_aligned<A: Number, B: Number>(from: &[u8], to: &mut [u8], convert: impl Fn(&[A], &mut [B])) {
    const COUNT: usize = 512;
    let (mut input, mut output) = ([A::zeroed(); COUNT], [B::zeroed(); COUNT]);
    for (from, to) in from.chunks(COUNT * size_of::<A>()).zip(to.chunks_mut(COUNT * size_of::<B>())) {
        let count = from.len() / size_of::<A>();
        bytemuck::cast_slice_mut(&mut input[..count]).copy_from_slice(from);
        convert(&input[..count], &mut output[..count]);
        to.copy_from_slice(bytemuck::cast_slice(&output[..count]));
    }
}

fn narrow_to_f16(from: &[u8], to: &mut [u8]) {
    match simd::wide() || cfg!(target_arch = "aarch64") {
        true => through_aligned(from, to, |from: &[f32], to: &mut [f16]| to.convert_from_f32_slice(from)),
        false => map(from, to, f16::from_f32_const),
    }
}

fn widen_f16(from: &[u8], to: &mut [u8]) {
    match simd::wide() || cfg!(target_arch = "aarch64") {
        true => through_aligned(from, to, |from: &[f16], to: &mut [f32]| from.convert_to_f32_slice(to)),
        false => map(from, to, f16::to_f32_const),
    }
}
