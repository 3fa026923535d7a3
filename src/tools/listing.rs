//! Lists names with their descriptions for the model, within a budget.

use crate::text;

const MIN_DESCRIPTION_BYTES: usize = 40;

/// Lists `entries` in at most `room` bytes, and says whether descriptions had to be shortened or
/// left out for that.
pub(super) fn list_within(entries: &[(&str, &str)], room: usize) -> (String, bool) {
    let lines = |limit: usize| -> String {
        let line = |(name, description): &(&str, &str)| {
            format!("\n{name}: {}", text::clip(description, limit).replace('\n', " "))
        };
        entries.iter().map(line).collect()
    };
    let whole = lines(usize::MAX);
    if whole.len() <= room {
        return (whole, false);
    }
    let names: String = entries.iter().flat_map(|(name, _)| [" ", name]).collect();
    // Each line also has a colon, a space and a mark for what is cut.
    match (room.saturating_sub(names.len()) / entries.len()).saturating_sub(5) {
        limit @ MIN_DESCRIPTION_BYTES.. => (lines(limit), true),
        _ => (text::clip(&names, room).into_owned(), true),
    }
}
