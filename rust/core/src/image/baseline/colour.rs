//! From planes of brightness, blue and red to pixels, with libjpeg's rounding.

use crate::image::Part;
use std::ops::Range;

/// Some of one channel. Pairs are of height and width.
pub(super) struct Plane<'a> {
    pub values: &'a mut [u8],
    pub stride: usize,
    /// Where its first value lies in the channel.
    pub origin: [usize; 2],
    /// The size of the whole channel.
    pub size: [usize; 2],
    /// The pixels that one value covers: 1 or 2.
    pub shrink: [usize; 2],
}

/// Room for one line of a channel on its way to full resolution.
#[derive(Default)]
struct Line {
    blended: Vec<u16>,
    spread: Vec<[u8; 2]>,
}

impl Plane<'_> {
    #[inline(always)]
    fn get(&self, row: usize, columns: &Range<usize>) -> &[u8] {
        &self.values[(row - self.origin[0]) * self.stride + columns.start - self.origin[1]..][..columns.len()]
    }

    /// Its values at some pixels. Between two stored values, the nearer counts three times as much.
    #[inline(always)]
    fn at_pixels<'a>(&'a self, row: usize, columns: &Range<usize>, line: &'a mut Line) -> &'a [u8] {
        let (near, far, rounding) = match self.shrink {
            [1, 1] => return self.get(row, columns),
            [1, _] => (row, row, [4, 8]),
            _ if row.is_multiple_of(2) => (row / 2, (row / 2).saturating_sub(1), [8, 7]),
            _ => (row / 2, (row / 2 + 1).min(self.size[0] - 1), [8, 7]),
        };
        // `blended` has one more value at each end. Where that is not needed, or past the edge, it repeats the last.
        let own = columns.start / 2..columns.end.div_ceil(2);
        let read = columns.start.saturating_sub(1) / 2..self.size[1].min(columns.end / 2 + 1);
        let Line { blended, spread } = line;
        blended.resize(own.len() + 2, 0);
        let (first, pairs) = (read.start + 1 - own.start, self.get(near, &read).iter().zip(self.get(far, &read)));
        for (to, (&near, &far)) in blended[first..].iter_mut().zip(pairs) {
            *to = 3 * u16::from(near) + u16::from(far);
        }
        (blended[0], blended[own.len() + 1]) = (blended[first], blended[first + read.len() - 1]);

        spread.resize(own.len(), [0; 2]);
        for (to, ((&left, &middle), &right)) in
            spread.iter_mut().zip(blended.iter().zip(&blended[1..]).zip(&blended[2..]))
        {
            *to = [((3 * middle + left + rounding[0]) >> 4) as u8, ((3 * middle + right + rounding[1]) >> 4) as u8];
        }
        &spread.as_flattened()[columns.start % 2..][..columns.len()]
    }
}

/// `pixels` has the part's rows at their whole width.
#[inline(always)]
pub(super) fn write_pixels(planes: &[Plane], [rows, columns]: &Part, is_rgb: bool, pixels: &mut [u8]) {
    let (mut blue_line, mut red_line) = (Line::default(), Line::default());
    for (row, to) in rows.clone().zip(pixels.chunks_exact_mut(pixels.len() / rows.len())) {
        let greys = planes[0].get(row, columns);
        if !is_rgb {
            to[columns.clone()].copy_from_slice(greys);
            continue;
        }
        let to = to[3 * columns.start..3 * columns.end].chunks_exact_mut(3);
        let [_, blue, red] = planes else {
            to.zip(greys).for_each(|(to, &grey)| [to[0], to[1], to[2]] = [grey; 3]);
            continue;
        };
        let colours =
            blue.at_pixels(row, columns, &mut blue_line).iter().zip(red.at_pixels(row, columns, &mut red_line));
        for (to, (&grey, (&blue, &red))) in to.zip(greys.iter().zip(colours)) {
            let [red, green, blue] = rgb(grey.into(), i16::from(blue) - 128, i16::from(red) - 128);
            (to[0], to[1], to[2]) = (red.clamp(0, 255) as u8, green.clamp(0, 255) as u8, blue.clamp(0, 255) as u8);
        }
    }
}

/// JFIF's factors with 16 bits of fraction. Their whole parts are taken out, so that the rest fit in 16 bits.
#[inline(always)]
fn rgb(grey: i16, blue: i16, red: i16) -> [i16; 3] {
    let share = |value: i16, factor: i32| (((i32::from(2 * value) * factor) >> 16) as i16 + 1) >> 1;
    let to_green = ((i32::from(blue) * -22554 + i32::from(red) * 18734 + (1 << 15)) >> 16) as i16 - red;
    [grey + red + share(red, 26345), grey + to_green, grey + 2 * blue + share(blue, -14942)]
}
