//! How full the model's window is.

use crate::{session::Transcript, text, tools::Snapshot, types::Message};

/// Below this no window is too small, so the server is not asked for its own.
pub const ALWAYS_FITS: u64 = 3000;
/// Code, which most of a conversation is, has shorter tokens than prose.
pub const BYTES_PER_TOKEN: usize = 3;

/// The provider's own count where it has given one, and an estimate for the rest.
pub fn tokens_used(fixed_bytes: usize, transcript: &Transcript) -> u64 {
    let said: usize = transcript.messages().iter().map(Message::bytes).sum();
    let bytes = fixed_bytes + said;
    match transcript.last_count {
        // Some servers leave out of their count what they had cached.
        Some((counted, since)) => {
            counted.saturating_add((since / BYTES_PER_TOKEN) as u64).max(text::tokens(bytes))
        }
        None => text::tokens(bytes),
    }
}

/// What every request has, whatever the conversation.
pub fn fixed_bytes(system: &str, tools: &Snapshot) -> usize {
    let specs: usize = tools.specs().iter().map(|spec| spec.bytes()).sum();
    system.len() + tools.instructions().len() + specs
}

/// The rest is left for the reply.
pub fn compacts_at(window: u64) -> u64 {
    window / 5 * 4
}

/// How many bytes one result may take: about a quarter of the window.
pub fn result_limit(window: Option<u64>) -> usize {
    window.map_or(u64::MAX, |window| window / 4 * BYTES_PER_TOKEN as u64).clamp(3000, 40_000)
        as usize
}
