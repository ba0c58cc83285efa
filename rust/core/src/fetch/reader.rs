//! Serves a column's stored bytes by address, wherever they are.

use super::{Counters, FieldRoutes, Route, StagedBytes, staged::Regions};
use crate::{Result, store::Column, view::Selection};
use std::{ops::Range, sync::atomic::Ordering::Relaxed};

/// Where the samples of one job are to be found.
#[derive(Clone, Copy)]
pub struct Fetched<'a> {
    routes: &'a [FieldRoutes],
    lists: Option<&'a [Regions]>,
    counters: &'a Counters,
}

impl<'a> Fetched<'a> {
    /// `routes` are for samples that have no load.
    pub fn new(routes: &'a [FieldRoutes], load: Option<&'a StagedBytes>, counters: &'a Counters) -> Self {
        let routes = load.map_or(routes, |load| &load.routes);
        Self { routes, lists: load.and_then(StagedBytes::lists), counters }
    }

    pub fn any_mapped(&self, field: usize) -> bool {
        self.routes[field].uses(Route::Mapped)
    }

    pub fn all_mapped(&self, field: usize) -> bool {
        !self.routes[field].is_staged()
    }

    /// Of one field of the sample at `index`. `column` is the selection's.
    #[inline(always)]
    pub fn of(&self, field: usize, index: u64, selection: &Selection, column: Column<'a>) -> FetchedColumn<'a> {
        let holder = match (self.routes[field].of(index, selection.slot), self.lists) {
            ((Route::Mapped, _), _) => Holder::Mapped,
            ((_, list), Some(lists)) => Holder::Staged(&lists[list]),
            (_, None) => Holder::File,
        };
        FetchedColumn { column, holder, counters: self.counters }
    }
}

#[derive(Clone, Copy)]
enum Holder<'a> {
    Mapped,
    Staged(&'a Regions),
    File,
}

#[derive(Clone, Copy)]
pub struct FetchedColumn<'a> {
    pub column: Column<'a>,
    holder: Holder<'a>,
    counters: &'a Counters,
}

impl<'a> FetchedColumn<'a> {
    /// Bytes in memory that probably hold `address`, and the address of the first.
    #[inline(always)]
    fn near(&self, address: u64) -> Result<(u64, &'a [u8])> {
        Ok(match self.holder {
            Holder::Mapped => {
                let extent = self.column.extent_at(address);
                (self.column.addresses(extent).start, self.column.map(extent)?.unwrap_or_default())
            }
            Holder::Staged(regions) => regions.near(address),
            Holder::File => (0, &[]),
        })
    }

    /// These bytes, if they are in memory in one piece. A [`Reader`] tells what is wrong if they cannot be read.
    #[inline(always)]
    pub fn whole(&self, address: u64, len: usize) -> Option<&'a [u8]> {
        let (start, bytes) = match self.holder {
            Holder::Mapped => self.column.mapped_near(address)?,
            Holder::Staged(regions) => regions.near(address),
            Holder::File => return None,
        };
        slice(start, bytes, address, len)
    }
}

#[inline(always)]
fn slice(start: u64, bytes: &[u8], address: u64, len: usize) -> Option<&[u8]> {
    bytes.get(address.wrapping_sub(start) as usize..)?.get(..len)
}

/// Remembers the last region used, since a sample's pieces mostly lie in one.
pub struct Reader<'a> {
    source: Option<FetchedColumn<'a>>,
    start: u64,
    bytes: &'a [u8],
    spill: &'a mut Vec<u8>,
}

impl<'a> Reader<'a> {
    /// `spill` is room for bytes that have to be put together or read.
    pub fn new(source: FetchedColumn<'a>, spill: &'a mut Vec<u8>) -> Self {
        Self { source: Some(source), start: 0, bytes: &[], spill }
    }

    /// Serves `bytes`, from the address `start`.
    pub fn over(bytes: &'a [u8], start: u64, spill: &'a mut Vec<u8>) -> Self {
        Self { source: None, start, bytes, spill }
    }

    /// Exactly these bytes.
    #[inline(always)]
    pub fn get(&mut self, addresses: Range<u64>) -> Result<&[u8]> {
        match slice(self.start, self.bytes, addresses.start, (addresses.end - addresses.start) as usize) {
            Some(bytes) => Ok(bytes),
            None => self.assemble(addresses),
        }
    }

    /// These bytes, if they are in memory in one piece.
    pub fn in_memory(&mut self, addresses: Range<u64>) -> Option<&'a [u8]> {
        let len = (addresses.end - addresses.start) as usize;
        slice(self.start, self.bytes, addresses.start, len).or_else(|| {
            self.source?;
            self.seek(&addresses).ok().filter(|bytes| bytes.len() == len)
        })
    }

    /// Calls `visit` with these bytes, in as few pieces as they lie in.
    #[inline(always)]
    pub fn each(&mut self, mut addresses: Range<u64>, mut visit: impl FnMut(&[u8])) -> Result<()> {
        while !addresses.is_empty() {
            let bytes = match slice(self.start, self.bytes, addresses.start, (addresses.end - addresses.start) as usize)
            {
                Some(bytes) => bytes,
                None => self.first_piece(addresses.clone())?,
            };
            addresses.start += bytes.len() as u64;
            visit(bytes);
        }
        Ok(())
    }

    /// What memory holds of the start of `addresses`.
    fn seek(&mut self, addresses: &Range<u64>) -> Result<&'a [u8]> {
        (self.start, self.bytes) = self.source.expect("reads stay within a sample").near(addresses.start)?;
        let rest = self.bytes.get(addresses.start.wrapping_sub(self.start) as usize..).unwrap_or_default();
        Ok(&rest[..rest.len().min((addresses.end - addresses.start) as usize)])
    }

    fn first_piece(&mut self, addresses: Range<u64>) -> Result<&[u8]> {
        match self.seek(&addresses)? {
            [] => self.assemble(addresses.start..addresses.end.min(addresses.start + (1 << 20))),
            bytes => Ok(bytes),
        }
    }

    fn assemble(&mut self, mut addresses: Range<u64>) -> Result<&[u8]> {
        self.spill.clear();
        while !addresses.is_empty() {
            let bytes = self.seek(&addresses)?;
            if self.spill.is_empty() && bytes.len() as u64 == addresses.end - addresses.start {
                return Ok(bytes);
            }
            let before = self.spill.len();
            self.spill.extend(bytes);
            if let ([], Some(FetchedColumn { column, counters, .. })) = (bytes, self.source) {
                let (extent, offsets) = column.split(addresses.clone()).next().expect("the range is not empty");
                let extent = &column.extents[extent];
                self.spill.resize(before + (offsets.end - offsets.start) as usize, 0);
                column.store.read(extent.file as usize, extent.offset + offsets.start, &mut self.spill[before..])?;
                counters.late_reads.fetch_add(1, Relaxed);
            }
            addresses.start += (self.spill.len() - before) as u64;
        }
        Ok(self.spill)
    }
}
