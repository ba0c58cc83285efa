//! The EXIF orientation, and turning pixels upright by it.

use std::ops::Range;

/// The tag's value, from 1 to 8.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Orientation(pub u16);

/// The tag's number, and that of its type, a 16-bit integer.
const TAG: u32 = 0x0112;
const SHORT: u32 = 3;
/// So many upright rows are written at a time, so that a transposition uses most of each cache line that it reads.
const STRIP: usize = 16;

impl Orientation {
    pub const UPRIGHT: Self = Self(1);

    /// Stored datasets depend on exactly which tags count, so this is not left to a library that may grow more lenient.
    pub fn from_exif(exif: &[u8]) -> Self {
        let number = |at: usize, len: usize| {
            let (bytes, digit) = (exif.get(at..at + len)?.iter(), |sum: u32, &byte| sum << 8 | u32::from(byte));
            match exif.get(..2)? {
                b"MM" => Some(bytes.fold(0, digit)),
                b"II" => Some(bytes.rev().fold(0, digit)),
                _ => None,
            }
        };
        let value = || {
            let directory = number(4, 4)? as usize;
            let mut entries = (0..number(directory, 2)? as usize).map(|entry| directory + 2 + 12 * entry);
            let entry = entries.find(|&entry| number(entry, 2) == Some(TAG))?;
            number(entry + 8, 2).filter(|value| (1..=8).contains(value) && number(entry + 2, 2) == Some(SHORT))
        };
        value().map_or(Self::UPRIGHT, |value| Self(value as u16))
    }

    fn transposes(self) -> bool {
        self.0 >= 5
    }

    /// Whether the rows, and the columns, are reversed after any transposition.
    fn flips(self) -> (bool, bool) {
        (matches!(self.0, 3 | 4 | 7 | 8), matches!(self.0, 2 | 3 | 6 | 7))
    }

    /// The upright height and width, from the stored ones.
    pub fn turn(self, (height, width): (usize, usize)) -> (usize, usize) {
        if self.transposes() { (width, height) } else { (height, width) }
    }

    /// Those of `height` stored rows that some upright rows come from.
    pub fn stored_rows(self, rows: Range<usize>, height: usize) -> Range<usize> {
        match (self.transposes(), self.flips().0) {
            (true, _) => 0..height,
            (false, true) => height - rows.end..height - rows.start,
            (false, false) => rows,
        }
    }

    /// Fills `to` with some upright `rows`. `from` has their [stored rows](Self::stored_rows), `width` pixels each.
    pub fn copy_upright(self, from: &[u8], width: usize, pixel: usize, rows: Range<usize>, to: &mut [u8]) {
        macro_rules! known {
            ($($size:literal)*) => {
                match pixel {
                    $($size => self.copy::<[u8; $size]>(from.as_chunks().0, width, rows, to.as_chunks_mut().0),)*
                    _ => unreachable!("a pixel has up to 4 values of up to 2 bytes"),
                }
            };
        }
        known!(1 2 3 4 6 8)
    }

    fn copy<T: Copy>(self, from: &[T], width: usize, rows: Range<usize>, to: &mut [T]) {
        let ((flip_rows, flip_columns), columns) = (self.flips(), to.len() / rows.len());
        if !self.transposes() {
            for (row, to) in to.chunks_exact_mut(width).enumerate() {
                to.copy_from_slice(&from[if flip_rows { rows.len() - 1 - row } else { row } * width..][..width]);
                if flip_columns {
                    to.reverse();
                }
            }
            return;
        }
        for (first, strip) in rows.step_by(STRIP).zip(to.chunks_mut(STRIP * columns)) {
            for column in 0..columns {
                let line = &from[if flip_columns { columns - 1 - column } else { column } * width..][..width];
                for (row, to) in (first..).zip(strip[column..].iter_mut().step_by(columns)) {
                    *to = line[if flip_rows { width - 1 - row } else { row }];
                }
            }
        }
    }
}
