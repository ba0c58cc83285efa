//! Calls that only some systems have. Elsewhere each is a harmless stand-in, and only speed suffers.

#[cfg(target_os = "linux")]
mod aio;
#[cfg(target_os = "linux")]
mod filesystem;
#[cfg(target_os = "linux")]
mod guard;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use {aio::Aio, filesystem::*, guard::MapGuard, linux::*};

#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(not(target_os = "linux"))]
pub use portable::*;

mod gauge;
mod process;
pub use gauge::MemoryGauge;
pub use process::Process;

use std::{
    fs::{File, FileType, OpenOptions},
    io,
    path::Path,
};

/// Direct reads are aligned to a power of two from this up to [`MAX_ALIGNMENT`].
pub const MIN_ALIGNMENT: usize = 512;
/// The largest block that Linux allows a disk.
pub const MAX_ALIGNMENT: usize = 64 << 10;

/// Whether direct reads can be planned with this alignment.
pub fn is_usable_alignment(alignment: usize) -> bool {
    alignment.is_power_of_two() && (MIN_ALIGNMENT..=MAX_ALIGNMENT).contains(&alignment)
}

/// What the calling thread has cost so far.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub faults: u64,
    /// Page faults that waited for the disk.
    pub major_faults: u64,
    pub disk_bytes: u64,
}

/// Opens for reading without ever blocking on a pipe. A symbolic link is an error unless `follow` is set.
pub fn open(path: &Path, follow: bool) -> io::Result<File> {
    // Before, because opening a device can have effects, and after, because the file may be replaced in between.
    require_regular(if follow { path.metadata() } else { path.symlink_metadata() }?.file_type())?;
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(
        &mut options,
        libc::O_NONBLOCK | if follow { 0 } else { libc::O_NOFOLLOW },
    );
    let file = options.read(true).open(path)?;
    require_regular(file.metadata()?.file_type())?;
    Ok(file)
}

fn require_regular(kind: FileType) -> io::Result<()> {
    if kind.is_file() {
        return Ok(());
    }
    let what = if kind.is_symlink() { "it is a symbolic link; copy the file itself" } else { "not a regular file" };
    Err(io::Error::new(io::ErrorKind::InvalidData, what))
}

pub fn read_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
    #[cfg(unix)]
    return std::os::unix::fs::FileExt::read_at(file, buffer, offset);
    #[cfg(windows)]
    return std::os::windows::fs::FileExt::seek_read(file, buffer, offset);
}

/// Calls `read` until at least `needed` bytes of `buffer` are filled from `offset`.
pub fn read_at_least(
    buffer: &mut [u8],
    offset: u64,
    needed: usize,
    mut read: impl FnMut(&mut [u8], u64) -> io::Result<usize>,
) -> io::Result<()> {
    let mut done = 0;
    while done < needed {
        match read(&mut buffer[done..], offset + done as u64) {
            Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(count) => done += count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

/// Makes the names in a folder durable. Windows, and some network file systems, have no such call.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(windows) {
        return Ok(());
    }
    File::open(path)?.sync_all().or_else(|error| match error.kind() {
        io::ErrorKind::InvalidInput | io::ErrorKind::Unsupported => Ok(()),
        _ => Err(error),
    })
}
