//! The disk cache. It holds a fixed part of the shards, in *pages*, and never evicts one.
//!
//! A shard gets a *grant* of room when it is first read, for as long as there is any. Each of its pages within that is
//! downloaded by whichever process wants it first, and published by a rename. Whatever goes wrong with the disk, the
//! bytes come from the server instead.

mod grants;
mod pages;

use crate::runtime::PerProcess;
use grants::Grants;
use pages::{Claim, PAGE, Pages};
use shardfeed_core::waiting;
use std::{
    collections::HashMap,
    io,
    path::PathBuf,
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

/// So many pages that follow one another are downloaded in one request.
const RUN: usize = 9;
/// How often a reader looks for a page that another is downloading, and for how long. The other may be suspended.
const WAIT: (Duration, Duration) = (Duration::from_millis(5), Duration::from_secs(15));
/// After a page could not be written, none is for so long. Each small read would download a whole one in vain.
const REST: Duration = Duration::from_secs(10);

type Download<'a> = &'a dyn Fn(u64, &mut [u8]) -> io::Result<()>;

/// One dataset's share of a cache folder, which other datasets and processes may use too.
pub struct Cache {
    grants: Grants,
    failed: PerProcess<Mutex<Option<Instant>>>,
}

/// What a read wants of one page.
struct Wanted<'a> {
    page: u64,
    /// In the shard.
    offset: u64,
    buffer: &'a mut [u8],
}

impl Cache {
    /// `dataset` is a word that tells its shards from those of any other, and `size` bounds the whole folder.
    pub fn new(folder: PathBuf, dataset: String, size: u64) -> Self {
        Self { grants: Grants::new(folder, dataset, size), failed: PerProcess::new() }
    }

    /// The bytes that have been granted in a cache folder, by dataset.
    pub fn granted(folder: PathBuf) -> io::Result<HashMap<String, u64>> {
        grants::by_dataset(&folder)
    }

    /// Fills `buffer` from `offset` in the shard of this `name` and `size`.
    pub(crate) fn read(
        &self,
        name: &str,
        size: u64,
        offset: u64,
        buffer: &mut [u8],
        download: Download,
    ) -> io::Result<()> {
        let Some(pages) = self.grants.pages(name, size) else { return download(offset, buffer) };
        let (mut kept, rest) =
            buffer.split_at_mut(pages.bytes.saturating_sub(offset).min(buffer.len() as u64) as usize);
        download(offset + kept.len() as u64, rest)?;
        let (mut wanted, mut at, start) = (Vec::new(), offset, Instant::now());
        while let Some(buffer) =
            kept.split_off_mut(..kept.len().min((PAGE - at % PAGE) as usize)).filter(|part| !part.is_empty())
        {
            let offset = at;
            at += buffer.len() as u64;
            wanted.push(Wanted { page: offset / PAGE, offset, buffer });
        }
        loop {
            wanted.retain_mut(|each| !pages.read(each.offset, each.buffer));
            wanted = self.download(name, &pages, wanted, start.elapsed() < WAIT.1, download)?;
            if wanted.is_empty() {
                return Ok(());
            }
            waiting::check().map_err(io::Error::other)?;
            thread::sleep(WAIT.0);
        }
    }

    /// Downloads pages that are missing. If it `may_wait`, it returns those that others are downloading.
    fn download<'a>(
        &self,
        name: &str,
        pages: &Pages,
        wanted: Vec<Wanted<'a>>,
        may_wait: bool,
        download: Download,
    ) -> io::Result<Vec<Wanted<'a>>> {
        let (mut own, mut others, mut unkept) = (Vec::new(), Vec::new(), Vec::new());
        for each in wanted {
            let is_resting = self.failed.get().lock().unwrap().is_some_and(|failed| failed.elapsed() < REST);
            match (!is_resting).then(|| pages.claim(each.page).inspect_err(|cause| self.note(name, cause))) {
                // It may have been published since it was looked for.
                Some(Ok(Some(_))) if pages.read(each.offset, each.buffer) => {}
                Some(Ok(Some(claim))) => own.push((each, Some(claim))),
                Some(Ok(None)) if may_wait => others.push(each),
                _ => unkept.push((each, None)),
            }
        }
        for list in [&mut own, &mut unkept] {
            for run in list.chunk_by_mut(|one, next| one.0.page + 1 == next.0.page).flat_map(|run| run.chunks_mut(RUN))
            {
                self.download_run(name, pages, run, download)?;
            }
        }
        Ok(others)
    }

    /// Whole pages if they are claimed, and otherwise just what is wanted of them.
    fn download_run(
        &self,
        name: &str,
        pages: &Pages,
        run: &mut [(Wanted, Option<Claim>)],
        download: Download,
    ) -> io::Result<()> {
        let (first, last) = (&run[0].0, &run[run.len() - 1].0);
        let (start, end) = match run[0].1 {
            Some(_) => (pages.offsets(first.page).start, pages.offsets(last.page).end),
            None => (first.offset, last.offset + last.buffer.len() as u64),
        };
        let mut bytes = vec![0; (end - start) as usize];
        download(start, &mut bytes)?;
        for (each, claim) in run {
            each.buffer.copy_from_slice(&bytes[(each.offset - start) as usize..][..each.buffer.len()]);
            if let Some(claim) = claim.take() {
                let page = pages.offsets(each.page);
                let published = claim.publish(&bytes[(page.start - start) as usize..(page.end - start) as usize]);
                published.unwrap_or_else(|cause| self.note(name, &cause));
            }
        }
        Ok(())
    }

    fn note(&self, name: &str, failure: &io::Error) {
        match failure.kind() {
            // Someone has cleared the cache.
            io::ErrorKind::NotFound => self.grants.forget(name),
            _ => *self.failed.get().lock().unwrap() = Some(Instant::now()),
        }
    }
}
