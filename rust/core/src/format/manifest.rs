//! `manifest.json`.

use super::{Field, MAX_INDEX, MAX_ROWS, check_fields, crc, is_hex_id};
use crate::{Error, Result, error::require};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use std::path::Path;

/// The manifest's file name.
pub const MANIFEST: &str = "manifest.json";
/// The most bytes in a manifest.
pub const MAX_MANIFEST: u64 = 16 << 20;
/// What a dataset requires if any of its extents has blocks.
pub const BLOCKS: &str = "blocks";
const FORMAT: &str = "shardfeed";
const VERSION: u64 = 1;
const PREFIX: usize = 22;

/// What a dataset holds, and which index is current.
#[derive(Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// The features without which the data would be misread.
    pub requires: Vec<String>,
    /// The number of samples.
    pub rows: u64,
    /// The fields, in the order that the index numbers them.
    pub fields: Vec<Field>,
    /// Names the index.
    pub index: IndexEntry,
    /// For each field, the checksum of its values.
    pub digests: Vec<u32>,
    /// For each ragged field, the checksum of its rows' lengths. A writer need not give it.
    #[serde(default)]
    pub lengths: Vec<Option<u32>>,
    /// A JSON object, which only Python reads.
    pub metadata: Box<RawValue>,
    /// A JSON list with a step for each commit, which only Python reads.
    pub history: Box<RawValue>,
}

/// The manifest's reference to its index.
#[derive(Debug, Serialize, Deserialize)]
pub struct IndexEntry {
    /// The index's id, in hex.
    pub id: String,
    /// The size of its file.
    pub bytes: u64,
    /// The checksum of its file.
    pub crc32c: u32,
}

impl IndexEntry {
    /// The index's file name.
    pub fn name(&self) -> String {
        format!("{}.index", self.id)
    }
}

/// The keys that every version has.
#[derive(Deserialize)]
struct Header {
    format: String,
    version: u64,
    requires: Vec<String>,
}

impl Header {
    fn unknown(&self) -> Option<String> {
        if self.version != VERSION {
            return Some(format!("has format version {}, and this shardfeed reads version {VERSION}", self.version));
        }
        let unknown = self.requires.iter().find(|feature| *feature != BLOCKS);
        unknown.map(|feature| format!("requires the feature {feature:?}, which this shardfeed lacks"))
    }
}

fn prefix(body: &[u8]) -> String {
    format!("{{\"crc32c\": \"{:08x}\",", crc(body))
}

impl Manifest {
    /// The bytes of the manifest's file. Fails if they would be over the limit.
    pub fn encode(&self) -> Result<Vec<u8>> {
        #[derive(Serialize)]
        struct Whole<'a> {
            format: &'a str,
            version: u64,
            #[serde(flatten)]
            manifest: &'a Manifest,
        }
        let whole = Whole { format: FORMAT, version: VERSION, manifest: self };
        let json = serde_json::to_vec_pretty(&whole).expect("all keys are strings");
        let bytes = [prefix(&json[1..]).as_bytes(), &json[1..]].concat();
        require!(
            bytes.len() as u64 <= MAX_MANIFEST,
            "the manifest would take {} bytes, and 16 MiB are allowed. Store large metadata as a field.",
            bytes.len()
        );
        Ok(bytes)
    }

    /// `path` is for messages.
    pub fn decode(bytes: &[u8], path: &Path) -> Result<Self> {
        let sound = bytes.split_at_checked(PREFIX).is_some_and(|(head, body)| head == prefix(body).as_bytes());
        let header = serde_json::from_slice::<Header>(bytes).ok().filter(|header| header.format == FORMAT);
        match (header.as_ref().map(Header::unknown), sound) {
            (Some(None), true) => {}
            (Some(Some(unknown)), true) => {
                return Err(Error::Invalid(format!("{} {unknown}. Upgrade shardfeed.", path.display())));
            }
            (Some(Some(unknown)), false) => {
                return Err(Error::damaged(path, format!("it fails its checksum, and {unknown}")));
            }
            (Some(None), false) => return Err(Error::damaged(path, "it fails its checksum")),
            (None, _) => return Err(Error::damaged(path, "it is damaged, or is not a shardfeed manifest")),
        }
        let manifest: Self = serde_json::from_slice(bytes)
            .map_err(|cause| Error::damaged(path, cause.to_string().escape_debug().take(300).collect::<String>()))?;
        manifest.check().map_err(|fault| Error::damaged(path, fault))?;
        Ok(manifest)
    }

    fn check(&self) -> std::result::Result<(), String> {
        check_fields(&self.fields)?;
        let fault = if self.rows > MAX_ROWS {
            "it claims more than 2^62 samples"
        } else if !is_hex_id(&self.index.id) {
            "the index's id is not 32 hex digits"
        } else if self.index.bytes > MAX_INDEX {
            "the index is larger than the limit of 192 MiB"
        } else if self.digests.len() != self.fields.len() {
            "it does not have one digest per field"
        } else if !self.metadata.get().starts_with('{') || !self.history.get().starts_with('[') {
            "its metadata is not an object, or its history is not a list"
        } else {
            return Ok(());
        };
        Err(fault.into())
    }
}
