//! Separating reasoning from the answer, for servers that send both as text: `<think>…</think>`.

/// The opening and closing tags that models put around their reasoning.
const TAGS: [(&str, &str); 3] =
    [("<think>", "</think>"), ("<thought>", "</thought>"), ("[THINK]", "[/THINK]")];

/// A filter that holds back the reasoning at the start of a streamed reply. A tag that comes later
/// is part of the answer, which may well be about such tags.
#[derive(Default)]
pub struct ThinkTagFilter {
    /// All the text before the answer: the reasoning, its tags, and the white space around them.
    pub held_back: String,
    state: FilterState,
    /// How many bytes of `held_back` have been shown as reasoning.
    shown: usize,
}

#[derive(Default)]
enum FilterState {
    #[default]
    Undecided,
    Reasoning {
        closing_tag: &'static str,
    },
    AfterReasoning,
    Answering,
}

impl ThinkTagFilter {
    /// Takes the next piece of the reply, and returns the part of it that is answer.
    pub fn push(&mut self, piece: String) -> String {
        if matches!(self.state, FilterState::Answering) {
            return piece;
        }
        let mut unsearched = self.held_back.len();
        self.held_back += &piece;
        if matches!(self.state, FilterState::Undecided) {
            let start = self.held_back.trim_start();
            if let Some((_, closing_tag)) =
                TAGS.iter().find(|(opening, _)| start.starts_with(opening))
            {
                self.state = FilterState::Reasoning { closing_tag };
            } else if !TAGS.iter().any(|(opening, _)| opening.starts_with(start)) {
                return self.finish();
            }
        }
        if let FilterState::Reasoning { closing_tag } = self.state {
            // The tag may have begun in the piece before.
            let from =
                self.held_back.floor_char_boundary(unsearched.saturating_sub(closing_tag.len()));
            if let Some(position) = self.held_back[from..].find(closing_tag) {
                unsearched = from + position + closing_tag.len();
                self.state = FilterState::AfterReasoning;
            }
        }
        if matches!(self.state, FilterState::AfterReasoning) {
            let answer_bytes = self.held_back[unsearched..].trim_start().len();
            if answer_bytes > 0 {
                self.state = FilterState::Answering;
                return self.held_back.split_off(self.held_back.len() - answer_bytes);
            }
        }
        String::new()
    }

    /// Returns the reasoning that has arrived since the last call, without its tags.
    pub fn take_new_reasoning(&mut self) -> &str {
        let text = &self.held_back;
        let is_in_use = |(opening, _): &(&str, &str)| text.trim_start().starts_with(opening);
        let Some((opening, closing)) = TAGS.into_iter().find(is_in_use) else { return "" };
        let start = self.shown.max(text.len() - text.trim_start().len() + opening.len());
        // The closing tag may have arrived only in part.
        let mut starts_of_closing = (1..=closing.len()).rev().map(|length| &closing[..length]);
        let before_closing = starts_of_closing.find_map(|part| text.trim_end().strip_suffix(part));
        let end = before_closing.map_or(text.len(), str::len);
        self.shown = end.max(start);
        &text[start..self.shown]
    }

    /// Returns any text that was held back only because it might have become an opening tag.
    pub fn finish(&mut self) -> String {
        match std::mem::replace(&mut self.state, FilterState::Answering) {
            FilterState::Undecided => std::mem::take(&mut self.held_back),
            _ => String::new(),
        }
    }
}

/// Returns the answer in a whole reply whose opening tag was in the server's own prompt, so that
/// only a closing tag arrived, on a line of its own.
pub fn after_lone_closing_tag(reply: &str) -> &str {
    match reply.split_once("\n</think>\n") {
        Some((before, answer)) if !before.contains("<think>") && !before.contains("```") => {
            answer.trim_start()
        }
        _ => reply,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_answer_is_the_same_wherever_the_stream_is_split() {
        for (reply, answer) in [
            ("\n<think>Maybe 5? Nö.</think>\n\n4 </think>", "4 </think>"),
            ("[THINK]a[/THINK]b", "b"),
            ("<think>never closed", ""),
            ("<thin", "<thin"),
            (" Use <think>a</think> tags", " Use <think>a</think> tags"),
        ] {
            for (position, _) in reply.char_indices() {
                let mut filter = ThinkTagFilter::default();
                let (first, second) = reply.split_at(position);
                let passed =
                    filter.push(first.into()) + &filter.push(second.into()) + &filter.finish();
                assert_eq!((&*passed, filter.held_back + answer), (answer, reply.into()));
            }
        }
    }
}
