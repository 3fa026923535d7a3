//! A set of secret values that takes about the same time to search for, however many it contains.

use std::ops::Range;

use secrecy::{ExposeSecret, SecretString};

/// The shortest fragment of a credential that must be hidden. Fewer bytes reveal nothing about it.
pub const MIN_FRAGMENT_BYTES: usize = 4;

const FILTER_WORDS: usize = 1 << 13;

struct KnownValue {
    value: SecretString,
    name: String,
}

impl KnownValue {
    fn bytes(&self) -> &[u8] {
        self.value.expose_secret().as_bytes()
    }
}

/// The secret values that this process knows, each with the name for its mask.
pub struct KnownValues {
    sorted: Vec<KnownValue>,
    /// A Bloom filter of each value's first bytes, which rules out most places in a text.
    /// It is empty while there are no values.
    filter: Vec<u64>,
    longest: usize,
}

impl KnownValues {
    /// Returns an empty set.
    pub const fn new() -> Self {
        Self { sorted: Vec::new(), filter: Vec::new(), longest: 0 }
    }

    /// Adds a value. One that is already known keeps its first name.
    pub fn insert(&mut self, name: &str, value: &str) {
        let Some(start) = value.as_bytes().first_chunk() else { return };
        if let Err(at) = self.sorted.binary_search_by(|known| known.bytes().cmp(value.as_bytes())) {
            self.sorted.insert(at, KnownValue { value: value.into(), name: name.into() });
            let (word, bits) = filter_bits(u32::from_be_bytes(*start));
            self.filter.resize(FILTER_WORDS, 0);
            self.filter[word] |= bits;
            self.longest = self.longest.max(value.len());
        }
    }

    /// Whether some value is masked under `name`.
    pub fn has_name(&self, name: &str) -> bool {
        self.sorted.iter().any(|known| known.name == name)
    }

    /// Returns the position and name of each value in `text`. They may overlap.
    pub fn find_all(&self, text: &str) -> Vec<(Range<usize>, &str)> {
        let bytes = text.as_bytes();
        let mut found = Vec::new();
        if self.sorted.is_empty() {
            return found;
        }
        let mut recent = 0;
        for (last, &byte) in bytes.iter().enumerate() {
            recent = recent << 8 | u32::from(byte);
            if self.may_start(recent)
                && let Some(at) = last.checked_sub(MIN_FRAGMENT_BYTES - 1)
                && let Some(known) = self.longest_at_start(&bytes[at..])
            {
                found.push((at..at + known.bytes().len(), known.name.as_str()));
            }
        }
        found
    }

    /// Returns where a value starts, if `text` stops in the middle of one.
    pub fn unfinished_start(&self, text: &str) -> Option<usize> {
        (text.len().saturating_sub(self.longest)..text.len()).find(|&at| {
            let rest = &text.as_bytes()[at..];
            if rest.first_chunk().is_some_and(|start| !self.may_start(u32::from_be_bytes(*start))) {
                return false;
            }
            let next = self.sorted.get(self.sorted.partition_point(|known| known.bytes() <= rest));
            next.is_some_and(|known| known.bytes().starts_with(rest))
        })
    }

    /// Returns how many bytes at the start of `text` are the end of a value.
    pub fn leading_fragment_length(&self, text: &str) -> usize {
        let Some(start) = text.as_bytes().get(..MIN_FRAGMENT_BYTES) else { return 0 };
        let mut longest = 0;
        for known in &self.sorted {
            let value = &known.bytes()[1..];
            for at in memchr::memchr_iter(start[0], value) {
                if value[at..].starts_with(start) && text.as_bytes().starts_with(&value[at..]) {
                    longest = longest.max(value.len() - at);
                }
            }
        }
        longest
    }

    fn may_start(&self, first_bytes: u32) -> bool {
        let (word, bits) = filter_bits(first_bytes);
        self.filter[word] & bits == bits
    }

    fn longest_at_start(&self, mut bytes: &[u8]) -> Option<&KnownValue> {
        loop {
            let after = self.sorted.partition_point(|known| known.bytes() <= bytes);
            let nearest = self.sorted[..after].last()?;
            if bytes.starts_with(nearest.bytes()) {
                return Some(nearest);
            }
            // A shorter value can only match within what the text shares with its nearest one.
            let shared = bytes.iter().zip(nearest.bytes()).take_while(|(a, b)| a == b).count();
            bytes = &bytes[..shared];
        }
    }
}

/// Returns the word of the Bloom filter for these bytes, and the two bits to set in it.
fn filter_bits(first_bytes: u32) -> (usize, u64) {
    let hash = u64::from(first_bytes).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    ((hash >> 32) as usize % FILTER_WORDS, 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
}
