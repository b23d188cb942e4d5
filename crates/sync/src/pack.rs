//! What a store holds: inputs in packs, each named by its hash.
//!
//! A pack is a line of JSON, then each input behind its length in four little-endian bytes.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Log;

const MAX_HEADER: usize = 1 << 20;
const MAX_NAME: usize = 64;
/// A pack of several inputs stays within these.
const MAX_INPUTS: usize = 4096;
const MAX_SHARED_SIZE: usize = 4 << 20;
/// The largest object that is fetched.
pub(crate) const MAX_PACK_SIZE: usize = Pack::LARGEST_INPUT + MAX_HEADER + size_of::<u32>();

/// The BLAKE3 hash of a pack, and its name in a store and on disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct PackName(pub [u8; 32]);

impl PackName {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    pub fn first_half(self) -> u128 {
        u128::from_be_bytes(self.0.as_chunks().0[0])
    }

    /// Only the very text that `Display` gives, so that a pack has one name.
    pub fn parse(text: &str) -> Option<Self> {
        let hash = blake3::Hash::from_hex(text).ok()?;
        (hash.to_hex().as_str() == text).then(|| Self(hash.into()))
    }
}

impl fmt::Display for PackName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl From<PackName> for String {
    fn from(name: PackName) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for PackName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a hash")
    }
}

/// Some inputs that a node has found, or one finding with its input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Pack {
    /// The node's name, or [`Pack::SAMPLES`]. It has been through [`plain_name`].
    pub author: String,
    /// What the node says of the finding: any object with an `id`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<serde_json::Value>,
    /// The inputs.
    #[serde(skip)]
    pub inputs: Vec<Vec<u8>>,
}

impl Pack {
    /// The author of the user's samples. Nodes that have the same ones then make the same packs.
    pub const SAMPLES: &str = "samples";
    /// A larger input cannot be shared.
    pub const LARGEST_INPUT: usize = 64 << 20;

    /// A pack of `inputs`. Ask [`Self::has_room_for`] before each but the first.
    pub fn of_inputs(author: &str, inputs: Vec<Vec<u8>>) -> Self {
        Self { author: plain_name(author), finding: None, inputs }
    }

    /// A pack of a finding that `author` has confirmed with `input`.
    pub fn of_finding(author: &str, finding: serde_json::Value, input: Vec<u8>) -> Self {
        Self { finding: Some(finding), ..Self::of_inputs(author, vec![input]) }
    }

    /// Whether `input` may join those that it has.
    pub fn has_room_for(&self, input: &[u8]) -> bool {
        let size = input.len() + self.inputs.iter().map(Vec::len).sum::<usize>();
        self.inputs.is_empty() || self.inputs.len() < MAX_INPUTS && size <= MAX_SHARED_SIZE
    }

    pub(crate) fn log(&self) -> Log {
        if self.finding.is_some() { Log::Findings } else { Log::Corpus }
    }

    pub(crate) fn finding_id(&self) -> Option<&str> {
        self.finding.as_ref()?["id"].as_str().filter(|id| id.len() <= MAX_NAME)
    }

    /// `None` if no node would take it.
    pub(crate) fn encode(&self) -> Option<Vec<u8>> {
        let mut bytes = serde_json::to_vec(self).ok().filter(|it| it.len() < MAX_HEADER)?;
        bytes.push(b'\n');
        for input in &self.inputs {
            bytes.extend(u32::try_from(input.len()).ok()?.to_le_bytes());
            bytes.extend(input);
        }
        (bytes.len() <= MAX_PACK_SIZE && self.inputs.len() <= MAX_INPUTS).then_some(bytes)
    }

    /// The pack in `bytes`, if it is one of `log`'s and has this `name`.
    pub(crate) fn decode(bytes: &[u8], log: Log, name: PackName) -> Result<Self, &'static str> {
        if PackName::of(bytes) != name {
            return Err("does not have the hash that names it");
        }
        Self::parse(bytes).filter(|pack| pack.log() == log).ok_or("is not a pack")
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let end = bytes.iter().take(MAX_HEADER).position(|&byte| byte == b'\n')?;
        let mut pack: Self = serde_json::from_slice(&bytes[..end]).ok()?;
        pack.author = plain_name(&pack.author);
        let mut rest = &bytes[end + 1..];
        while !rest.is_empty() && pack.inputs.len() < MAX_INPUTS {
            let (length, after) = rest.split_first_chunk()?;
            let (input, after) = after.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            pack.inputs.push(input.into());
            rest = after;
        }
        let is_whole =
            pack.finding.is_none() || pack.finding_id().is_some() && pack.inputs.len() == 1;
        (rest.is_empty() && is_whole).then_some(pack)
    }
}

/// `name` as it is safe in a file's name, a shell and a terminal: letters, digits, `_` and `-`.
pub fn plain_name(name: &str) -> String {
    let plain = |c: char| if c.is_ascii_alphanumeric() || c == '-' { c } else { '_' };
    if name.is_empty() { "_".into() } else { name.chars().take(MAX_NAME).map(plain).collect() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode(bytes: &[u8]) -> Result<Pack, &'static str> {
        Pack::decode(bytes, Log::Corpus, PackName::of(bytes))
    }

    #[test]
    fn a_pack_comes_back_whole_and_a_changed_one_is_refused_or_stays_within_its_bytes() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let input = |_| (0..random.usize(..20)).map(|_| random.u8(..12)).collect();
            let pack = Pack::of_inputs("a", (0..3).map(input).collect());
            let mut bytes = pack.encode().unwrap();
            assert_eq!(decode(&bytes), Ok(pack));

            let (name, at) = (PackName::of(&bytes), random.usize(..bytes.len()));
            bytes[at] ^= random.u8(1..);
            bytes.truncate(random.usize(at + 1..=bytes.len()));
            assert!(Pack::decode(&bytes, Log::Corpus, name).is_err());
            assert!(decode(&bytes).map_or(0, |pack| pack.inputs.concat().len()) < bytes.len());
        }
    }

    #[test]
    fn an_author_that_is_a_path_or_an_escape_sequence_is_made_plain() {
        let pack = decode(b"{\"author\":\"../\\u001b[2J,src:1\"}\n").unwrap();
        assert_eq!(pack.author, "_____2J_src_1");
    }

    #[test]
    fn countless_empty_inputs_and_a_finding_among_the_corpus_are_refused() {
        let zeros = [&b"{\"author\":\"a\"}\n"[..], &[0; 4 * MAX_INPUTS + 4]].concat();
        assert_eq!(decode(&zeros), Err("is not a pack"));
        let finding = Pack::of_finding("a", serde_json::json!({"id": "1"}), vec![]);
        assert_eq!(decode(&finding.encode().unwrap()), Err("is not a pack"));
    }
}
