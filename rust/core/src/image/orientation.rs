//! The EXIF orientation, and turning pixels upright by it.

use super::Part;

/// The tag's value, from 1 to 8.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Orientation(pub u16);

/// The tag's number, and that of its type, a 16-bit integer.
const TAG: u32 = 0x0112;
const SHORT: u32 = 3;
/// So many upright columns are written at a time, so that the lines which a transposition reads stay in the cache.
const STRIP: usize = 128;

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
    fn flips(self) -> [bool; 2] {
        [matches!(self.0, 3 | 4 | 7 | 8), matches!(self.0, 2 | 3 | 6 | 7)]
    }

    /// Takes a pair for the height and the width from stored to upright, or back.
    pub fn turn<T>(self, [first, second]: [T; 2]) -> [T; 2] {
        if self.transposes() { [second, first] } else { [first, second] }
    }

    /// Where an upright part lies in an image that is stored with this `size`.
    pub fn stored_part(self, part: &Part, size: [usize; 2]) -> Part {
        self.turn([0, 1].map(|axis| {
            let (len, upright) = (self.turn(size)[axis], part[axis].clone());
            if self.flips()[axis] { len - upright.end..len - upright.start } else { upright }
        }))
    }

    /// Fills `to` with an upright `part`, given its [stored part](Self::stored_part). A pixel has `pixel` bytes.
    pub fn copy_upright(self, from: &[u8], size: [usize; 2], pixel: usize, part: &Part, to: &mut [u8]) {
        macro_rules! known {
            ($($bytes:literal)*) => {
                match pixel {
                    $($bytes => self.copy::<[u8; $bytes]>(from.as_chunks().0, size, part, to.as_chunks_mut().0),)*
                    _ => unreachable!("a pixel has up to 4 values of up to 2 bytes"),
                }
            };
        }
        known!(1 2 3 4 6 8)
    }

    fn copy<T: Copy>(self, from: &[T], size: [usize; 2], part: &Part, to: &mut [T]) {
        let (upright, flips, strides) = (self.turn(size), self.flips(), self.turn([size[1], 1]));
        let offset = |axis: usize, at: usize| strides[axis] * if flips[axis] { upright[axis] - 1 - at } else { at };
        let skipped = self.stored_part(part, size)[0].start * size[1];
        for first in part[1].clone().step_by(STRIP) {
            let columns = first..part[1].end.min(first + STRIP);
            for (row, to) in part[0].clone().zip(to.chunks_exact_mut(upright[1])) {
                for (column, to) in columns.clone().zip(&mut to[first..]) {
                    *to = from[offset(0, row) + offset(1, column) - skipped];
                }
            }
        }
    }
}
