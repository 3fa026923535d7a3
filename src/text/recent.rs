//! A set that forgets its oldest, for what would otherwise grow with every step.

use std::collections::VecDeque;

#[derive(Debug, Clone, Default)]
pub struct Recent<const MOST: usize>(VecDeque<String>);

impl<const MOST: usize> Recent<MOST> {
    /// Makes it the newest. Returns whether it is new.
    pub fn insert(&mut self, text: &str) -> bool {
        let known = self.0.iter().position(|own| own == text).and_then(|at| self.0.remove(at));
        let is_new = known.is_none();
        self.0.truncate(MOST - 1);
        self.0.push_front(known.unwrap_or_else(|| text.into()));
        is_new
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn what_comes_again_is_forgotten_last() {
        let mut recent = super::Recent::<2>::default();
        assert_eq!(["a", "b", "a", "c"].map(|text| recent.insert(text)), [true, true, false, true]);
        assert_eq!(Vec::from_iter(recent.newest_first()), ["c", "a"]);
    }
}
