//! Edits one of the golden dataset's image files, and decodes it. The fuzzer and a test share this.

use shardfeed_core::{
    image::{Form, Image, Part, Scratch},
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

/// `choices` are the file, changes to its claimed height and width, two rows and two columns. Each four bytes of `edits` are a
/// place, a kind of edit and a value. Returns whether it could be decoded.
pub fn edit_and_decode([number, height, width, ends @ ..]: [u8; 7], edits: &[u8]) -> bool {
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
    let decode = |part: &Part| Image::open(&file, form)?.read(part, &mut Scratch::default()).map(<[u8]>::to_vec);
    let between = |a: u8, b: u8, len: usize| usize::from(a.min(b)).min(len)..usize::from(a.max(b)).min(len);
    let part = [between(ends[0], ends[1], form.height), between(ends[2], ends[3], form.width)];
    let (whole, some) = (decode(&form.whole()), decode(&part));
    let checked = Image::open(&file, form).and_then(|image| image.check(&mut Scratch::default()).map(drop));
    assert!(whole.is_ok() || checked.is_err());
    if let Ok(whole) = &whole {
        let (line, some) = (form.row_bytes(), some.unwrap());
        let bytes = part[1].start * line / form.width..part[1].end * line / form.width;
        assert_eq!((whole.len(), some.len()), (form.height * line, part[0].len() * line));
        for (found, expected) in some.chunks(line).zip(whole.chunks(line).skip(part[0].start)) {
            assert_eq!(found[bytes.clone()], expected[bytes.clone()]);
        }
    }
    whole.is_ok()
}
