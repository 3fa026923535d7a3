//! A bounded set of strings, for collections that would otherwise grow with every step.

use std::collections::VecDeque;

/// A set of at most `MAX` strings, which forgets the one inserted longest ago.
#[derive(Debug, Clone, Default)]
pub struct RecentSet<const MAX: usize>(VecDeque<String>);

impl<const MAX: usize> RecentSet<MAX> {
    /// Inserts `text` as the newest entry. Returns whether it was not already in the set.
    pub fn insert(&mut self, text: &str) -> bool {
        let known = self.0.iter().position(|own| own == text).and_then(|at| self.0.remove(at));
        let is_new = known.is_none();
        self.0.truncate(MAX - 1);
        self.0.push_front(known.unwrap_or_else(|| text.into()));
        is_new
    }

    /// Returns the entries, newest first.
    pub fn newest_first(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_comes_again_is_forgotten_last() {
        let mut recent = super::RecentSet::<2>::default();
        assert_eq!(["a", "b", "a", "c"].map(|text| recent.insert(text)), [true, true, false, true]);
        assert_eq!(Vec::from_iter(recent.newest_first()), ["c", "a"]);
    }
}
