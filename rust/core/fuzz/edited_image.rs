//! Edits one of the golden dataset's image files, and decodes it. The fuzzer and a test share this.

use shardfeed_core::{
    image::{Form, Image, Scratch},
    store::{LocalStorage, Store},
};
use std::{
    path::Path,
    sync::{Arc, LazyLock},
};

/// Each file, and what it decodes to.
static FILES: LazyLock<Vec<(Vec<u8>, Form)>> = LazyLock::new(|| {
    let mut folders = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().map(|each| each.join("tests/golden/images.sf"));
    let store = Store::open(Arc::new(LocalStorage), &folders.find(|folder| folder.exists()).unwrap()).unwrap();
    let mut files = Vec::new();
    for (number, field) in store.manifest().fields.iter().enumerate() {
        let rows = (0..store.manifest().rows).filter_map(|row| store.image_file(number, row).unwrap());
        files.extend(rows.map(|file| (file.bytes, Form::new(field, file.size[0], file.size[1]))));
    }
    files
});

/// A forger mends the checksum of each chunk.
fn mend_png(file: &mut [u8]) {
    let mut rest = &mut file[8..];
    while let Some(len) = rest.first_chunk().map(|&len| u32::from_be_bytes(len) as usize) {
        let Some(chunk) = rest.split_off_mut(..len + 12) else { return };
        let (body, sum) = chunk[4..].split_at_mut(len + 4);
        sum.copy_from_slice(&crc32fast::hash(body).to_be_bytes());
    }
}

/// `choices` are the file, changes to its claimed height and width, and two rows. Each four bytes of `edits` are a
/// place, a kind of edit and a value. Returns whether it could be decoded.
pub fn edit_and_decode([number, height, width, first, last]: [u8; 5], edits: &[u8]) -> bool {
    let (mut file, mut form) = FILES[usize::from(number) % FILES.len()].clone();
    (form.height, form.width) = (form.height ^ usize::from(height), form.width ^ usize::from(width));
    for &[low, high, kind, value] in edits.as_chunks().0 {
        let at = usize::from(u16::from_le_bytes([low, high])) % file.len();
        match kind % 8 {
            0 => file[at..].iter_mut().take(8).for_each(|byte| *byte = value),
            1 => file.insert(at, value),
            2 => drop(file.drain(at.max(8)..(at.max(8) + usize::from(value)).min(file.len()))),
            _ => file[at] = value,
        }
    }
    if file.starts_with(b"\x89PNG") {
        mend_png(&mut file);
    }
    let decode = |rows| Image::open(&file, form)?.read(rows, &mut Scratch::default()).map(<[u8]>::to_vec);
    let [first, last] = [first.min(last), first.max(last)].map(|row| usize::from(row).min(form.height));
    let (whole, band) = (decode(0..form.height), decode(first..last));
    if let Ok(whole) = &whole {
        assert_eq!(whole.len(), form.height * form.row_bytes());
        assert_eq!(band.as_deref(), Ok(&whole[first * form.row_bytes()..last * form.row_bytes()]));
    }
    whole.is_ok()
}
