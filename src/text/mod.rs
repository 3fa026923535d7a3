//! Text on its way to a person, a model or a file: escaping, cutting and secrets.

mod cut;
mod escape;
mod fuzzy;
pub mod mask;
mod recent;
pub mod secret;
mod words;

use std::{borrow::Cow, fmt::Write};

pub use cut::{HeadAndTail, clip, last_drawn};
pub use escape::{is_invisible, json_line, printable, printable_line};
pub use fuzzy::fuzzy;
pub use recent::Recent;
pub use words::{
    command_line, count, did_you_mean, did_you_mean_or, is_yes, quoted_words, seconds, size,
    slip_of, some_of, thousands,
};

/// Text as an editor saved it: UTF-8, or whatever its byte order mark says.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// About how many tokens a model makes of this many bytes.
pub fn tokens(bytes: usize) -> u64 {
    bytes.div_ceil(4) as u64
}

/// SHA-256, in hex.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref()).as_ref())
}

pub fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has a random source");
    bytes
}

/// Twelve hex digits that cannot be guessed.
pub fn nonce() -> String {
    hex(&random::<6>())
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}
