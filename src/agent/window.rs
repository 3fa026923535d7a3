//! Estimates how full the model's context window is.

use crate::{session::Transcript, text, types::Message};

/// A number of tokens that fits in any context window. Below it, the server is not asked for the
/// window's size.
pub const ALWAYS_FITS: u64 = 3000;
/// A low estimate, because most of a conversation is code, which has shorter tokens than prose.
pub const BYTES_PER_TOKEN: usize = 3;

/// Returns the size of the next request in tokens: the provider's last count, if it gave one, plus
/// an estimate for the rest.
pub fn tokens_used(fixed_bytes: usize, transcript: &Transcript) -> u64 {
    let message_bytes: usize = transcript.messages().iter().map(Message::bytes).sum();
    let bytes = fixed_bytes + message_bytes;
    match transcript.token_count {
        // Some servers do not count the tokens that they had cached.
        Some((counted, since)) => counted
            .saturating_add((since / BYTES_PER_TOKEN) as u64)
            .max(text::estimate_tokens(bytes)),
        None => text::estimate_tokens(bytes),
    }
}

/// Returns the number of tokens above which to compact. The rest of the window is for the reply.
pub fn compaction_threshold(window: u64) -> u64 {
    window / 5 * 4
}

/// Returns how many bytes one result may take: about a quarter of the context window.
pub fn result_limit(window: Option<u64>) -> usize {
    window.map_or(u64::MAX, |window| window / 4 * BYTES_PER_TOKEN as u64).clamp(3000, 40_000)
        as usize
}

/// Returns how many bytes each result of a step with this many calls may take. They share one
/// budget, so that all of them fit in the next request and the model sees every one.
pub fn result_limit_in_step(window: Option<u64>, calls: usize) -> usize {
    let budget =
        window.map_or(u64::MAX, |window| window / 5 * 2 * BYTES_PER_TOKEN as u64).min(160_000);
    result_limit(window).min((budget as usize / calls.max(1)).max(1000))
}
