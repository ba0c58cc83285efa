//! The pass that changes colours at random. The arithmetic is that of torchvision's `ColorJitter` on tensors.

use super::pass::{Pass, Target, Work, bytes_of};
use crate::{
    Result,
    decode::Decoded,
    error::require,
    format::DType,
    hash::{below, nth, unit},
    simd,
    view::SampleContext,
};

/// Random changes to images whose last axes are channels, height and width. There are 1 or 3 channels.
#[derive(Clone, Debug)]
pub struct Jitter {
    /// The least and the greatest factor for brightness, contrast and saturation, and turn for hue, if each changes.
    pub ranges: [Option<[f64; 2]>; 4],
    /// Names the random draw.
    pub key: u64,
}

pub(super) struct JitterPass {
    spec: Jitter,
    dtype: DType,
}

/// Jittering is about so many times the work of copying.
const COST: u64 = 8;

#[derive(Clone, Copy)]
enum Change {
    Brightness,
    Contrast,
    Saturation,
    Hue,
}

/// A value from 0, which is black, to `WHITE`.
trait Level: bytemuck::Pod + Into<f32> {
    const WHITE: f32;
    /// What a value from 0 to 1 is multiplied by before it is cut to this type.
    const SPREAD: f32;
    /// Clamps, and then rounds down.
    fn cut(value: f32) -> Self;
}

macro_rules! integer_level {
    ($($type:ty)*) => {$(
        impl Level for $type {
            const WHITE: f32 = <$type>::MAX as f32;
            const SPREAD: f32 = Self::WHITE + 0.999;

            #[inline(always)]
            #[allow(unsafe_code)]
            fn cut(value: f32) -> Self {
                let value = if value > 0.0 { value } else { 0.0 };
                // SAFETY: it is a number in range. The checked conversion is not vectorized, and 5 times slower.
                unsafe { (if value < Self::WHITE { value } else { Self::WHITE }).to_int_unchecked::<i32>() as Self }
            }
        }
    )*};
}
integer_level!(u8 u16);

impl Level for f32 {
    const WHITE: f32 = 1.0;
    const SPREAD: f32 = 1.0;

    #[inline(always)]
    fn cut(value: f32) -> Self {
        value.clamp(0.0, 1.0)
    }
}

impl JitterPass {
    pub fn new(spec: Jitter, dtype: DType) -> Result<Self> {
        require!(matches!(dtype, DType::UInt8 | DType::UInt16 | DType::Float32), "cannot jitter {}", dtype.name());
        Ok(Self { spec, dtype })
    }

    /// A sample's changes with their factors, in its own order.
    fn changes(&self, draw: u64) -> impl Iterator<Item = (Change, f32)> {
        let stream = nth(draw, self.spec.key);
        let mut order = [Change::Brightness, Change::Contrast, Change::Saturation, Change::Hue];
        for last in 1..order.len() {
            order.swap(last, below(nth(stream, 3 + last as u64), last as u64 + 1) as usize);
        }
        order.into_iter().filter_map(move |change| {
            let [low, high] = self.spec.ranges[change as usize]?;
            Some((change, (low + (high - low) * unit(nth(stream, change as u64))) as f32))
        })
    }

    fn change_all<T: Level>(&self, images: &mut [T], channels: usize, plane: usize, draw: u64) {
        for image in images.chunks_exact_mut((channels * plane).max(1)) {
            for (change, factor) in self.changes(draw) {
                simd::dispatch(
                    #[inline(always)]
                    || apply(change, factor, image, plane),
                );
            }
        }
    }
}

impl Pass for JitterPass {
    fn dtype(&self) -> DType {
        self.dtype
    }

    fn measure(&self, shape: &mut Vec<u64>) -> u64 {
        shape.iter().fold(COST * self.dtype.size() as u64, |cost, &len| cost.saturating_mul(len))
    }

    fn run(&self, input: Decoded, context: SampleContext, target: Target, work: &mut Work) -> Result<()> {
        let (Decoded { mut reader, addresses }, shape) = (input, &work.walk.shape);
        let [.., channels, height, width] = shape[..] else { unreachable!("the compiler gives an image three axes") };
        let (channels, plane) = (channels as usize, (height * width) as usize);
        let (output, _) = target.claim(bytes_of(shape, self.dtype.size())?);
        output.copy_from_slice(reader.get(addresses)?);
        match self.dtype {
            _ if output.is_empty() => {}
            DType::UInt8 => self.change_all(output, channels, plane, context.draw),
            DType::UInt16 => self.change_all::<u16>(bytemuck::cast_slice_mut(output), channels, plane, context.draw),
            _ => self.change_all::<f32>(bytemuck::cast_slice_mut(output), channels, plane, context.draw),
        }
        Ok(())
    }
}

/// `image` is one or three planes of `plane` values. A grey one has no saturation or hue to change.
#[inline(always)]
fn apply<T: Level>(change: Change, factor: f32, image: &mut [T], plane: usize) {
    let blend = |value: T, other: f32| T::cut(factor * value.into() + (1.0 - factor) * other);
    let is_grey = image.len() == plane;
    match change {
        Change::Brightness => image.iter_mut().for_each(|value| *value = blend(*value, 0.0)),
        Change::Contrast => {
            let mean = if is_grey { mean(plane, |at| image[at].into()) } else { mean_grey(image, plane) };
            image.iter_mut().for_each(|value| *value = blend(*value, mean));
        }
        _ if is_grey => {}
        Change::Saturation => each_pixel(
            image,
            #[inline(always)]
            |[red, green, blue]| {
                let grey = grey([red, green, blue]);
                [blend(red, grey), blend(green, grey), blend(blue, grey)]
            },
        ),
        Change::Hue => each_pixel(
            image,
            #[inline(always)]
            |pixel| turn_hue(pixel, factor),
        ),
    }
}

#[inline(always)]
fn each_pixel<T: Level>(image: &mut [T], change: impl Fn([T; 3]) -> [T; 3]) {
    let (red, rest) = image.split_at_mut(image.len() / 3);
    let (green, blue) = rest.split_at_mut(red.len());
    for ((red, green), blue) in red.iter_mut().zip(green).zip(blue) {
        [*red, *green, *blue] = change([*red, *green, *blue]);
    }
}

#[inline(always)]
fn grey<T: Level>([red, green, blue]: [T; 3]) -> f32 {
    T::cut(0.2989 * red.into() + 0.587 * green.into() + 0.114 * blue.into()).into()
}

#[inline(always)]
fn mean_grey<T: Level>(image: &[T], plane: usize) -> f32 {
    let (red, green, blue) = (&image[..plane], &image[plane..][..plane], &image[2 * plane..][..plane]);
    mean(
        plane,
        #[inline(always)]
        |at| grey([red[at], green[at], blue[at]]),
    )
}

/// Of `count` values. They are summed in lanes, which a compiler may not do to floats by itself.
#[inline(always)]
fn mean(count: usize, value: impl Fn(usize) -> f32) -> f32 {
    let (mut lanes, mut block) = ([0.0f64; 256], [0.0f32; 256]);
    for first in (0..count).step_by(block.len()) {
        let block = &mut block[..lanes.len().min(count - first)];
        block.iter_mut().zip(first..count).for_each(|(to, at)| *to = value(at));
        lanes.iter_mut().zip(block).for_each(|(lane, value)| *lane += f64::from(*value));
    }
    (lanes.iter().sum::<f64>() / count as f64) as f32
}

/// Adds `turn` to the hue, which goes round from 0 to 1, and keeps saturation and value.
#[inline(always)]
fn turn_hue<T: Level>([red, green, blue]: [T; 3], turn: f32) -> [T; 3] {
    let (red, green, blue) = (red.into() / T::WHITE, green.into() / T::WHITE, blue.into() / T::WHITE);
    let (high, low) = (red.max(green).max(blue), red.min(green).min(blue));
    let (base, rise) = if high == red {
        (0.0, green - blue)
    } else if high == green {
        (2.0, blue - red)
    } else {
        (4.0, red - green)
    };
    let sixths = base + rise / (high - low).max(f32::MIN_POSITIVE) + 6.0 * turn;
    // A channel is at its highest within a sixth of its own hue, and at its lowest from two sixths away.
    let channel = |own: f32| {
        let away = (sixths - own).abs();
        let away = away.min((away - 6.0).abs());
        T::cut((high - (high - low) * (away - 1.0).clamp(0.0, 1.0)) * T::SPREAD)
    };
    [channel(0.0), channel(2.0), channel(4.0)]
}
