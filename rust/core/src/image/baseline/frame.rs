//! The headers of a baseline JPEG (ITU-T T.81, annex B).

use super::entropy::ZIGZAG;
use super::huffman::{Codes, FirstCodes, OtherCodes};
use std::rc::Rc;

/// With a shorter side than this, libjpeg may spread colour in another way.
const SHORTEST_SIDE: usize = 16;

/// Pairs are of height and width.
pub(super) struct Frame<'a> {
    pub size: [usize; 2],
    /// Brightness, and perhaps blue and red.
    pub channels: Vec<Channel>,
    /// The units after which the data starts afresh.
    pub restart_interval: usize,
    pub exif: Option<&'a [u8]>,
    /// The file from its scan's data on.
    pub data: &'a [u8],
}

pub(super) struct Channel {
    /// How many blocks it has in a unit, on each axis.
    pub blocks: [usize; 2],
    /// What each coefficient is multiplied by.
    pub steps: [i16; 64],
    pub first: Rc<FirstCodes>,
    pub others: Rc<OtherCodes>,
}

/// The counts of codes by length, and their symbols.
type StoredCodes<'a> = (&'a [u8; 16], &'a [u8]);

/// The contents of the segments so far.
#[derive(Default)]
struct Segments<'a> {
    frame: Option<&'a [u8]>,
    steps: [Option<&'a [u8; 64]>; 4],
    /// By kind and number.
    codes: [[Option<StoredCodes<'a>>; 4]; 2],
    restart_interval: usize,
    exif: Option<&'a [u8]>,
}

fn number(bytes: [u8; 2]) -> usize {
    u16::from_be_bytes(bytes).into()
}

impl<'a> Frame<'a> {
    pub fn parse(file: &'a [u8]) -> Option<Self> {
        let (mut rest, mut segments) = (file.get(2..)?, Segments::default());
        loop {
            let &[0xff, marker, high, low] = rest.split_off(..4)? else { return None };
            let body = rest.split_off(..number([high, low]).checked_sub(2)?)?;
            if marker == 0xda {
                return segments.frame_of_scan(body, rest);
            }
            segments.add(marker, body)?;
        }
    }
}

impl<'a> Segments<'a> {
    fn add(&mut self, marker: u8, mut body: &'a [u8]) -> Option<()> {
        match marker {
            0xc0 if self.frame.is_none() => self.frame = Some(body),
            0xc4 => {
                while let Some(&name) = body.split_off_first() {
                    let counts: &[u8; 16] = body.split_off(..16)?.first_chunk()?;
                    let symbols = body.split_off(..counts.iter().map(|&count| usize::from(count)).sum())?;
                    *self.codes.get_mut(usize::from(name >> 4))?.get_mut(usize::from(name & 15))? =
                        Some((counts, symbols));
                }
            }
            0xdb => {
                while let Some(&name) = body.split_off_first() {
                    *self.steps.get_mut(usize::from(name))? = body.split_off(..64)?.first_chunk();
                }
            }
            0xdd => self.restart_interval = number(body.try_into().ok()?),
            0xe1 => self.exif = self.exif.or(body.strip_prefix(b"Exif\0\0")),
            // Adobe's segment may say that the channels are not brightness, blue and red.
            0xee if body.starts_with(b"Adobe") && body.get(11) != Some(&1) => return None,
            0xe0..=0xef | 0xfe => {}
            _ => return None,
        }
        Some(())
    }

    /// Channels share the tables that are `made`, which then stay in the fastest cache.
    fn table<const LEN: usize>(
        &self,
        kind: usize,
        number: u8,
        made: &mut [Option<Rc<Codes<LEN>>>; 4],
    ) -> Option<Rc<Codes<LEN>>> {
        let (counts, symbols) = (*self.codes[kind].get(usize::from(number))?)?;
        let table = &mut made[usize::from(number)];
        *table = table.take().or_else(|| Codes::new(counts, symbols, kind == 0).map(Rc::new));
        table.clone()
    }

    fn frame_of_scan(&self, scan: &[u8], data: &'a [u8]) -> Option<Frame<'a>> {
        let (&[8, h1, h0, w1, w0, count], described) = self.frame?.split_first_chunk()? else { return None };
        let &[scanned @ (1 | 3), ref coded @ .., 0, 63, 0] = scan else { return None };
        let (size, count) = ([number([h1, h0]), number([w1, w0])], usize::from(count));
        let is_whole = (usize::from(scanned), described.len(), coded.len()) == (count, 3 * count, 2 * count);
        if !is_whole || size[0].min(size[1]) < SHORTEST_SIDE {
            return None;
        }
        let (mut first, mut others) = Default::default();
        let mut channels = Vec::with_capacity(count);
        for (id, (&[own, sampling, steps], &[named, codes])) in
            (1..).zip(described.as_chunks().0.iter().zip(coded.as_chunks().0))
        {
            let blocks = match (sampling, id, count) {
                _ if own != id || named != id => return None,
                (0x11, ..) => [1, 1],
                (0x21, 1, 3) => [1, 2],
                (0x22, 1, 3) => [2, 2],
                _ => return None,
            };
            let (first, others) = (self.table(0, codes >> 4, &mut first)?, self.table(1, codes & 15, &mut others)?);
            let mut channel = Channel { blocks, steps: [0; 64], first, others };
            for (&place, &step) in ZIGZAG.iter().zip((*self.steps.get(usize::from(steps))?)?) {
                channel.steps[usize::from(place)] = step.into();
            }
            channels.push(channel);
        }
        let restart_interval = if self.restart_interval == 0 { usize::MAX } else { self.restart_interval };
        Some(Frame { size, channels, restart_interval, exif: self.exif, data })
    }
}
