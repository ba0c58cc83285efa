//! Calls that only some systems have. Elsewhere each is a harmless stand-in, and only speed suffers.

#[cfg(target_os = "linux")]
mod aio;
#[cfg(target_os = "linux")]
mod guard;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
pub use {aio::Aio, guard::Guard, linux::*};

#[cfg(not(target_os = "linux"))]
mod portable;
#[cfg(not(target_os = "linux"))]
pub use portable::*;

use std::{
    fs::{File, OpenOptions},
    io,
    path::Path,
};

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
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::custom_flags(&mut options, libc::O_NONBLOCK);
    let kind = if follow { path.metadata() } else { path.symlink_metadata() }?.file_type();
    if !kind.is_file() {
        let what = if kind.is_symlink() { "it is a symbolic link; copy the file itself" } else { "not a regular file" };
        return Err(io::Error::new(io::ErrorKind::InvalidData, what));
    }
    options.read(true).open(path)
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

pub fn read_exact_at(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    read_at_least(buffer, offset, buffer.len(), |buffer, offset| read_at(file, buffer, offset))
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
