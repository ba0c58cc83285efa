//! Chooses the routes that a view's file systems allow.

use crate::{
    Result,
    error::require,
    fetch::{FieldRoutes, Route},
    store::{MAX_MAPS, Store},
    sys::MIN_ALIGNMENT,
};
use serde::Deserialize;

/// The loader's `io=`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Io {
    /// Whatever is likely to be fastest.
    #[default]
    Auto,
    /// Mappings alone.
    Mmap,
    /// Positional reads through the page cache.
    Pread,
    /// Reads that bypass the page cache, for all but small fields.
    Direct,
    /// A sweep from the start, where one is possible.
    Sweep,
}

impl Io {
    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Mmap => "mmap",
            Self::Pread => "pread",
            Self::Direct => "direct",
            Self::Sweep => "sweep",
        }
    }

    /// What a report calls these routes: the user's own choice, or those that would give them, joined by "+".
    pub(super) fn describe(self, fields: &[FieldRoutes], is_remote: bool) -> String {
        if self != Self::Auto {
            return self.name().into();
        }
        if is_remote {
            return "remote".into();
        }
        let uses = |route| fields.iter().any(|field| field.uses(route));
        let used = [
            (Self::Mmap, uses(Route::Mapped)),
            (Self::Pread, uses(Route::Cached) || uses(Route::Uncached)),
            (Self::Direct, uses(Route::Direct)),
        ];
        used.iter().filter(|(_, used)| *used).map(|(io, _)| io.name()).collect::<Vec<_>>().join("+")
    }
}

#[derive(Clone, Copy)]
pub(super) struct Routes {
    pub resident: Route,
    pub streamed: Route,
    /// What the offsets, lengths and buffers of direct reads are multiples of.
    pub alignment: u64,
}

impl Routes {
    /// `streams` says that not all will be read through the page cache. Only then is it worth a read to try direct ones.
    pub fn choose(stores: &[&Store], io: Io, streams: bool) -> Result<Self> {
        if stores.iter().any(|store| store.is_remote()) {
            return Ok(Self { resident: Route::Cached, streamed: Route::Cached, alignment: MIN_ALIGNMENT as u64 });
        }
        let probe_direct = matches!(io, Io::Direct | Io::Sweep) || (io == Io::Auto && streams);
        let found = stores.iter().map(|store| store.abilities(probe_direct)).collect::<Result<Vec<_>>>()?;
        let (mappable, direct) = (found.iter().all(|each| each.map), found.iter().all(|each| each.direct.is_some()));
        require!(
            (io != Io::Mmap || mappable) && (io != Io::Direct || direct),
            "the file system of {} refuses io=\"{}\". Use io=\"auto\" or \"pread\".",
            stores[0].folder.display(),
            io.name()
        );
        let few_files = stores.iter().map(|store| store.index().files.len()).sum::<usize>() <= MAX_MAPS;
        let maps = mappable && few_files && !found.iter().any(|each| each.remote);
        let (resident, streamed) = match io {
            Io::Auto | Io::Sweep => {
                (if maps { Route::Mapped } else { Route::Cached }, if direct { Route::Direct } else { Route::Uncached })
            }
            Io::Mmap => (Route::Mapped, Route::Mapped),
            Io::Pread => (Route::Cached, Route::Uncached),
            Io::Direct => (Route::Cached, Route::Direct),
        };
        let alignment = found.iter().filter_map(|each| each.direct).fold(MIN_ALIGNMENT as u64, u64::max);
        Ok(Self { resident, streamed, alignment })
    }
}
