//! Reads a range of a shard. A request that is slow gets a second beside it, and one that is cut goes on where it was.
//!
//! Shards never change, so all of those may write to the same buffer.

use crate::{client::Client, config::Connection, fault::Fault, runtime::wait};
use futures_util::TryStreamExt;
use object_store::{GetOptions, path::Path as Key};
use std::{
    cell::{Cell, RefCell},
    io::{self, ErrorKind},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};
use tokio::{sync::Semaphore, time::sleep};

/// A request is slow once it has taken so many times the usual for its size, and this much longer.
const SLOW: (u32, Duration) = (3, Duration::from_millis(250));
/// What is usual before any request of a size has ended.
const FIRST_GUESS: Duration = Duration::from_millis(600);
/// If more are slow at once the network is, and second requests would only add to that.
const MOST_SECOND_REQUESTS: usize = 4;

pub struct Hedging {
    /// The recent mean of a request's microseconds, by the logarithm of its size.
    usual: [AtomicU64; 16],
    places: Semaphore,
}

impl Default for Hedging {
    fn default() -> Self {
        let usual = std::array::from_fn(|_| AtomicU64::new(FIRST_GUESS.as_micros() as u64));
        Self { usual, places: Semaphore::new(MOST_SECOND_REQUESTS) }
    }
}

impl Hedging {
    fn usual(&self, bytes: usize) -> &AtomicU64 {
        &self.usual[((bytes >> 18) + 1).ilog2().min(15) as usize]
    }

    fn patience(&self, bytes: usize) -> Duration {
        SLOW.0 * Duration::from_micros(self.usual(bytes).load(Relaxed)) + SLOW.1
    }

    fn note(&self, bytes: usize, taken: Duration) {
        let usual = self.usual(bytes);
        usual.store((15 * usual.load(Relaxed) + taken.as_micros() as u64) / 16, Relaxed);
    }
}

struct Download<'a> {
    key: Key,
    /// That of the whole file.
    size: u64,
    offset: u64,
    buffer: RefCell<&'a mut [u8]>,
    filled: Cell<usize>,
}

impl Download<'_> {
    /// Asks for what is still missing.
    async fn request(&self, connection: &Connection) -> Result<(), Fault> {
        let (mut at, len) = (self.filled.get(), self.buffer.borrow().len());
        if at == len {
            return Ok(());
        }
        let range = self.offset + at as u64..self.offset + len as u64;
        let response = connection.store.get_opts(&self.key, GetOptions::new().with_range(Some(range))).await?;
        if response.meta.size != self.size {
            let text = format!("the shard has {} bytes, and should have {}", response.meta.size, self.size);
            return Err(Fault::lasting(ErrorKind::InvalidData, text));
        }
        let mut body = response.into_stream();
        while let Some(piece) = body.try_next().await? {
            if piece.len() > len - at {
                return Err(Fault::lasting(
                    ErrorKind::Other,
                    "the server sent more than the range that it was asked for",
                ));
            }
            self.buffer.borrow_mut()[at..][..piece.len()].copy_from_slice(&piece);
            at += piece.len();
            self.filled.set(self.filled.get().max(at));
        }
        if at == len { Ok(()) } else { Err(Fault::passing(ErrorKind::Other, "the server's answer was cut short")) }
    }

    async fn hedged(&self, connection: &Connection, hedging: &Hedging) -> Result<(), Fault> {
        let (start, bytes) = (Instant::now(), self.buffer.borrow().len());
        let second = async {
            sleep(hedging.patience(bytes)).await;
            let _place = hedging.places.acquire().await;
            self.request(connection).await
        };
        tokio::select! {
            first = self.request(connection) => first?,
            Ok(()) = second => {}
        }
        hedging.note(bytes, start.elapsed());
        Ok(())
    }
}

impl Client {
    /// Fills `buffer` from `offset` in a file that must have `size` bytes.
    pub(crate) fn read(&self, name: &str, size: u64, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let download = Download { key: self.key(name), size, offset, buffer: buffer.into(), filled: 0.into() };
        wait(self.retry(|connection| download.hedged(connection, self.hedging.get())))
    }
}
