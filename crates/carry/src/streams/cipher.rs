//! Block ciphers whose key the program holds.
//!
//! No library is known by name. The key, the encrypted bytes and the clear ones are all handed to some function, so
//! they are among the bytes that the arguments of a run's calls point to. Each of those is tried as the key, and the right
//! one decrypts the input to another of them.

use std::ops::Range;

use aes::cipher::{Block, BlockCipherDecrypt, BlockCipherEncrypt, KeyInit};
use inscio_engine::Shortener;
use rustc_hash::FxHashSet;

use crate::Result;

/// At how many places in the input the encrypted bytes are taken to start.
const MAX_STARTS: usize = 4;
/// How many blocks of a digest or the like may follow the padding.
const MAX_TRAILING_BLOCKS: usize = 8;
/// What is known of an argument, and how much of that must match.
const ARGUMENT: usize = 32;
const MATCH: usize = 8;
/// Of [`ARGUMENT`] encrypted bytes, at least so many differ from each other.
const MIN_DISTINCT: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Algorithm {
    Aes128,
    Aes192,
    Aes256,
    Des,
    TripleDes,
}

/// Each with the bytes of its key and of its blocks.
const ALGORITHMS: [(Algorithm, usize, usize); 5] = [
    (Algorithm::Aes128, 16, 16),
    (Algorithm::Aes256, 32, 16),
    (Algorithm::Aes192, 24, 16),
    (Algorithm::TripleDes, 24, 8),
    (Algorithm::Des, 8, 8),
];

/// An algorithm with its key.
trait Keyed {
    fn encrypt(&self, block: &mut [u8]);
    fn decrypt(&self, block: &mut [u8]);
}

impl<C: BlockCipherEncrypt + BlockCipherDecrypt> Keyed for C {
    fn encrypt(&self, block: &mut [u8]) {
        <&mut Block<C>>::try_from(block).into_iter().for_each(|block| self.encrypt_block(block));
    }

    fn decrypt(&self, block: &mut [u8]) {
        <&mut Block<C>>::try_from(block).into_iter().for_each(|block| self.decrypt_block(block));
    }
}

impl Algorithm {
    fn with_key(self, key: &[u8]) -> Option<Box<dyn Keyed>> {
        Some(match self {
            Self::Aes128 => Box::new(aes::Aes128::new_from_slice(key).ok()?),
            Self::Aes192 => Box::new(aes::Aes192::new_from_slice(key).ok()?),
            Self::Aes256 => Box::new(aes::Aes256::new_from_slice(key).ok()?),
            Self::Des => Box::new(des::Des::new_from_slice(key).ok()?),
            Self::TripleDes => Box::new(des::TdesEde3::new_from_slice(key).ok()?),
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Mode {
    Ecb,
    /// With its initialisation vector.
    Cbc(Vec<u8>),
    /// With the first value of its counter.
    Ctr(u128),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cipher {
    algorithm: Algorithm,
    key: Vec<u8>,
    block: usize,
    mode: Mode,
    /// Whether the clear text is padded as PKCS #7 has it.
    is_padded: bool,
}

fn xor(a: &[u8], b: &[u8]) -> Vec<u8> {
    a.iter().zip(b).map(|(a, b)| a ^ b).collect()
}

fn looks_random(bytes: &[u8]) -> bool {
    let mut is_seen = [false; 256];
    let is_new = |&&byte: &&u8| !std::mem::replace(&mut is_seen[usize::from(byte)], true);
    !bytes.is_ascii() && bytes.iter().filter(is_new).count() >= MIN_DISTINCT
}

/// Most arguments point to structures, which hold addresses or many zeroes. A key of nothing but zeroes is not rare.
fn may_be_key(key: &[u8]) -> bool {
    let is_address = |word: &[u8; 8]| (1 << 44..1 << 47).contains(&u64::from_le_bytes(*word));
    let zeroes = key.iter().filter(|&&byte| byte == 0).count();
    let is_padded_text = key.iter().skip_while(|it| it.is_ascii_graphic()).all(|&byte| byte == 0);
    is_padded_text || zeroes < key.len() / 3 && !key.as_chunks().0.iter().any(is_address)
}

/// A cipher, the part of an input that it decrypts, and the clear text.
type Decrypted = (Cipher, Range<usize>, Vec<u8>);

impl Cipher {
    /// What the program decrypts of `input`. `real` gives the input
    /// for the program that holds such bytes.
    pub fn find(
        shortener: &mut dyn Shortener,
        input: &[u8],
        real: &dyn Fn(&[u8]) -> Vec<u8>,
    ) -> Result<Option<Decrypted>> {
        if !input.windows(ARGUMENT).step_by(MATCH).any(looks_random) {
            return Ok(None);
        }
        let arguments = shortener.arguments(&real(input))?;
        let handed = FxHashSet::from_iter(arguments.iter().map(|it| &it[..]));
        let windows = input.windows(ARGUMENT).enumerate();
        let starts = windows.filter(|&(_, bytes)| handed.contains(bytes) && looks_random(bytes));
        let parts = FxHashSet::from_iter(arguments.iter().flat_map(|it| it.as_chunks::<MATCH>().0));
        for (start, _) in starts.take(MAX_STARTS).take_while(|_| !inscio_effort::is_overdue()) {
            // In a counter mode, a changed bit changes just that bit of the clear text, which gives it away.
            let mut changed = input.to_vec();
            changed[start] ^= 1;
            let mut others = shortener.arguments(&real(&changed))?;
            others.retain(|it| !handed.contains(&it[..]));
            others.iter_mut().for_each(|it| it[0] ^= 1);
            let clear = Vec::from_iter(others.iter().filter(|it| handed.contains(&it[..])));
            let search =
                Search { encrypted: &input[start..], arguments: &arguments, parts: &parts, clear };
            for (algorithm, key_length, block) in ALGORITHMS {
                let keys = FxHashSet::from_iter(
                    arguments.iter().map(|it| &it[..key_length]).filter(|it| may_be_key(it)),
                );
                for key in keys.into_iter() {
                    let found =
                        algorithm.with_key(key).and_then(|keyed| search.mode(&*keyed, block));
                    if let Some((mode, skipped)) = found {
                        let cipher =
                            Self { algorithm, key: key.into(), block, mode, is_padded: false };
                        return Ok(cipher.decrypt(input, start + skipped));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Decrypts `input` from `start` to its padding, or else as far as it has whole blocks.
    fn decrypt(mut self, input: &[u8], start: usize) -> Option<(Self, Range<usize>, Vec<u8>)> {
        if matches!(self.mode, Mode::Ctr(_)) {
            let plain = self.encode(&input[start..])?;
            return Some((self, start..input.len(), plain));
        }
        let (keyed, mut plain) = (self.algorithm.with_key(&self.key)?, Vec::new());
        let mut previous =
            if let Mode::Cbc(vector) = &self.mode { Some(&vector[..]) } else { None };
        for encrypted in input[start..].chunks_exact(self.block) {
            let mut block = encrypted.to_vec();
            keyed.decrypt(&mut block);
            plain.extend(previous.map_or_else(|| block.clone(), |previous| xor(&block, previous)));
            previous = previous.and(Some(encrypted));
        }
        let padding = |end: usize| {
            let count = usize::from(plain[end - 1]);
            let is_padding = (1..=self.block).contains(&count)
                && plain[end - count..end].iter().all(|&it| it == plain[end - 1]);
            is_padding.then_some((end, count))
        };
        let ends = (1..=plain.len() / self.block)
            .rev()
            .take(MAX_TRAILING_BLOCKS)
            .map(|blocks| blocks * self.block);
        let (end, count) = ends.filter_map(padding).next().unwrap_or((plain.len(), 0));
        plain.truncate(end - count);
        self.is_padded = count > 0;
        Some((self, start..start + end, plain))
    }

    pub fn name(&self) -> &'static str {
        if matches!(self.algorithm, Algorithm::Des | Algorithm::TripleDes) { "DES" } else { "AES" }
    }

    pub fn encode(&self, plain: &[u8]) -> Option<Vec<u8>> {
        let (keyed, mut bytes) = (self.algorithm.with_key(&self.key)?, plain.to_vec());
        if let Mode::Ctr(first) = self.mode {
            for (part, number) in bytes.chunks_mut(self.block).zip(0..) {
                let mut counter = first.wrapping_add(number).to_be_bytes();
                keyed.encrypt(&mut counter);
                part.copy_from_slice(&xor(part, &counter));
            }
            return Some(bytes);
        }
        let padded = (plain.len() + usize::from(self.is_padded)).next_multiple_of(self.block);
        bytes.resize(padded, if self.is_padded { (padded - plain.len()) as u8 } else { 0 });
        let mut previous =
            if let Mode::Cbc(vector) = &self.mode { Some(vector.clone()) } else { None };
        for block in bytes.chunks_mut(self.block) {
            previous.iter().for_each(|previous| block.copy_from_slice(&xor(block, previous)));
            keyed.encrypt(block);
            previous.iter_mut().for_each(|previous| previous.copy_from_slice(block));
        }
        Some(bytes)
    }
}

/// What tells the right key for the bytes from one place on.
struct Search<'a> {
    /// At least [`ARGUMENT`] bytes.
    encrypted: &'a [u8],
    arguments: &'a [[u8; ARGUMENT]],
    /// The aligned parts of those.
    parts: &'a FxHashSet<&'a [u8; MATCH]>,
    /// The arguments that have changed bit for bit with the encrypted bytes.
    clear: Vec<&'a [u8; ARGUMENT]>,
}

impl Search<'_> {
    /// The mode in which `keyed` decrypts the bytes, and how many of them come before the encrypted ones.
    fn mode(&self, keyed: &dyn Keyed, size: usize) -> Option<(Mode, usize)> {
        let block = |index: usize| self.encrypted.get(index * size..(index + 1) * size);
        let decrypted = |bytes: &[u8]| {
            let mut block = bytes.to_vec();
            keyed.decrypt(&mut block);
            block
        };
        let is_handed =
            |clear: &[u8]| clear.first_chunk().is_some_and(|it| self.parts.contains(it));
        let (first, second) = (decrypted(block(0)?), decrypted(block(1)?));
        let chained = xor(&second, block(0)?);
        let is_third_handed = || {
            block(2)
                .zip(block(1))
                .is_some_and(|(third, second)| is_handed(&xor(&decrypted(third), second)))
        };
        if is_handed(&chained) || is_third_handed() {
            // Where the first block's clear text shows nowhere, that block is the vector, or can serve as it.
            let whole = self.arguments.iter().find(|it| {
                it[size..2 * size] == chained && it[..size] != *block(0).unwrap_or_default()
            });
            return Some(match whole {
                Some(clear) => (Mode::Cbc(xor(&first, &clear[..size])), 0),
                None => (Mode::Cbc(block(0)?.into()), size),
            });
        } else if is_handed(&first) || is_handed(&second) {
            return Some((Mode::Ecb, 0));
        }
        self.clear.iter().find_map(|clear| {
            let stream = xor(&clear[..], self.encrypted);
            let counter =
                |bytes: &[u8]| Some(u128::from_be_bytes(decrypted(bytes).try_into().ok()?));
            let first = counter(&stream[..size])?;
            (counter(&stream[size..2 * size])? == first.wrapping_add(1))
                .then_some((Mode::Ctr(first), 0))
        })
    }
}
