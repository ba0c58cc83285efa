//! `(x - subtract) * multiply + add`, with parameters that vary along some axes of a sample.

use super::{Number, map};
use crate::{Result, error::require, format::DType, simd};
use std::ops::{Add, Mul, Sub};

/// The parameters of a scaling. The three lists are equally long.
#[derive(Clone, Debug)]
pub struct ScaleSpec {
    /// The parameters cover, in C order, a run of axes that ends just before this one, and repeat along all others.
    pub axis_after: usize,
    /// What is subtracted first.
    pub subtract: Vec<f64>,
    /// What the difference is multiplied by.
    pub multiply: Vec<f64>,
    /// What is added last.
    pub add: Vec<f64>,
    /// What replaces a NaN.
    pub nan: Option<f64>,
}

/// A scaling, with its tables in the type of the values.
#[derive(Debug)]
pub struct Scale {
    /// As in [`ScaleSpec`].
    pub axis_after: usize,
    tables: Precision,
}

#[derive(Debug)]
enum Precision {
    /// From bytes to float32.
    Widening(Tables<f32>),
    Single(Tables<f32>),
    Double(Tables<f64>),
}

#[derive(Debug)]
struct Tables<T> {
    /// Subtract, multiply and add. Short ones are repeated, so that channels-last data runs in long vector loops.
    rows: [Vec<T>; 3],
    uniform: bool,
    nan: Option<T>,
}

impl Scale {
    /// For values of `dtype`, which must be float32 or float64; or uint8, which gives float32.
    pub fn new(spec: &ScaleSpec, dtype: DType) -> Result<Self> {
        let count = spec.subtract.len();
        require!(count > 0 && spec.multiply.len() == count && spec.add.len() == count, "unequal scaling parameters");
        let tables = match dtype {
            DType::UInt8 => Precision::Widening(Tables::new(spec, |x| x as f32)),
            DType::Float32 => Precision::Single(Tables::new(spec, |x| x as f32)),
            _ => Precision::Double(Tables::new(spec, |x| x)),
        };
        Ok(Self { axis_after: spec.axis_after, tables })
    }

    /// The bytes in each element that it gives.
    pub fn size(&self) -> usize {
        if matches!(self.tables, Precision::Double(_)) { 8 } else { 4 }
    }

    /// `first` counts the elements that came before `from`. Each parameter serves `inner` elements in a row.
    pub fn apply(&self, from: &[u8], to: &mut [u8], first: u64, inner: u64) {
        simd::dispatch(
            #[inline(always)]
            || match &self.tables {
                Precision::Widening(tables) => tables.apply::<u8>(from, to, first, inner),
                Precision::Single(tables) => tables.apply::<f32>(from, to, first, inner),
                Precision::Double(tables) => tables.apply::<f64>(from, to, first, inner),
            },
        )
    }
}

impl<T: Number + PartialOrd + Sub<Output = T> + Mul<Output = T> + Add<Output = T>> Tables<T> {
    fn new(spec: &ScaleSpec, narrow: fn(f64) -> T) -> Self {
        let len = 1024usize.next_multiple_of(spec.subtract.len());
        let repeated = |row: &Vec<f64>| row.iter().cycle().take(len).map(|&x| narrow(x)).collect();
        let rows = [&spec.subtract, &spec.multiply, &spec.add].map(repeated);
        Self { rows, uniform: spec.subtract.len() == 1, nan: spec.nan.map(narrow) }
    }

    #[inline(always)]
    fn apply<S: Number + Into<T>>(&self, mut from: &[u8], to: &mut [u8], first: u64, inner: u64) {
        let (source, size) = (size_of::<S>(), size_of::<T>());
        let [subtract, multiply, add] = &self.rows;
        let inner = if self.uniform { u64::MAX / 32 } else { inner };
        let (mut at, mut used) = ((first / inner) as usize % subtract.len(), first % inner);
        let mut rest = &mut *to;
        while !from.is_empty() {
            let count =
                (from.len() / source).min(if inner == 1 { subtract.len() - at } else { (inner - used) as usize });
            let (input, output);
            (input, from) = from.split_at(count * source);
            (output, rest) = rest.split_at_mut(count * size);
            if inner == 1 {
                let parameters = subtract[at..].iter().zip(&multiply[at..]).zip(&add[at..]);
                let pairs = input.chunks_exact(source).zip(output.chunks_exact_mut(size));
                for ((x, y), ((&subtract, &multiply), &add)) in pairs.zip(parameters) {
                    ((S::read(x).into() - subtract) * multiply + add).write(y);
                }
                at = 0;
            } else {
                let (s, m, a) = (subtract[at], multiply[at], add[at]);
                map(input, output, |x: S| (x.into() - s) * m + a);
                (at, used) = (if at + 1 == subtract.len() { 0 } else { at + 1 }, 0);
            }
        }
        if let Some(nan) = self.nan {
            for bytes in to.chunks_exact_mut(size) {
                let x = T::read(bytes);
                (if x.partial_cmp(&x).is_none() { nan } else { x }).write(bytes);
            }
        }
    }
}
