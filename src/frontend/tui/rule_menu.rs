//! The menu that "always" opens in an approval prompt.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    input_box::InputBox,
    paragraph::{Paragraph, piece, wrap_all},
    screen::{LiveRegion, Size},
    style,
};
use crate::{
    commands,
    protocol::{Answer, RuleLifetime},
};

/// A menu in which the user picks a rule, how long it lasts, and whether it allows or denies.
pub struct RuleMenu {
    /// The choices on offer. Each has one or more rules, one on each line.
    choices: Vec<String>,
    chosen: usize,
    /// An index into the lifetimes that the chosen rule can have.
    lifetime: usize,
    denies: bool,
    /// The chosen rule as text, while the user edits it.
    pub editor: Option<InputBox>,
}

impl RuleMenu {
    /// Opens the menu on the first choice.
    pub fn new(choices: Vec<String>) -> Self {
        Self { choices, chosen: 0, lifetime: 0, denies: false, editor: None }
    }

    /// Handles a key, and returns the answer once the user confirms it.
    pub fn on_key(&mut self, key: KeyEvent) -> Option<Answer> {
        match (&mut self.editor, key.code) {
            (Some(editor), KeyCode::Enter) => {
                return Some(Answer::Always { rules: editor.take(), lifetime: self.lifetime() });
            }
            (Some(editor), _) => editor.edit(key),
            (None, KeyCode::Enter) => {
                let rules = self.text(self.chosen);
                return Some(Answer::Always { rules, lifetime: self.lifetime() });
            }
            (None, KeyCode::Up) => self.chosen = self.chosen.saturating_sub(1),
            (None, KeyCode::Down) => self.chosen = (self.chosen + 1).min(self.choices.len() - 1),
            (None, KeyCode::Left) => self.lifetime = self.lifetime.saturating_sub(1),
            (None, KeyCode::Right) => {
                self.lifetime = (self.lifetime + 1).min(RuleLifetime::ALL.len() - 1)
            }
            (None, KeyCode::Tab) => self.denies = !self.denies,
            (None, KeyCode::Char('e')) if key.modifiers == KeyModifiers::CONTROL => {
                let mut editor = InputBox::default();
                editor.paste(&self.text(self.chosen));
                self.editor = Some(editor);
            }
            (None, _) => {}
        }
        None
    }

    fn lifetime(&self) -> RuleLifetime {
        let offered = RuleLifetime::offered_for(&self.choices[self.chosen]);
        offered[self.lifetime.min(offered.len() - 1)]
    }

    /// Returns the rules of one choice, turned into deny rules if the user has switched to those.
    fn text(&self, index: usize) -> String {
        let lines = self.choices[index].lines().map(|line| match line.strip_prefix("allow ") {
            Some(target) if self.denies => format!("deny {target}"),
            _ => line.to_owned(),
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    /// Lays out the menu, or the editor if it is open. A menu that is too tall shows only the
    /// chosen rule.
    pub fn view(&mut self, Size { width, height }: Size) -> LiveRegion {
        let lifetimes = RuleLifetime::ALL.map(|lifetime| {
            let is_chosen = lifetime == self.lifetime();
            let style = if is_chosen { style::ACCENT.reversed() } else { style::FAINT };
            piece(format!(" {lifetime} "), style)
        });
        let lifetimes = Paragraph::new(lifetimes).prefixed("  ", style::PLAIN);
        if let Some(editor) = &mut self.editor {
            let mut view = editor.view(Size { width, height: 4 }, "");
            let help = Paragraph::text("Enter confirm · Esc back", style::FAINT);
            view.rows.extend(wrap_all([lifetimes, help], width));
            return view;
        }
        let choice = |index: usize| {
            let verb =
                if self.denies && self.text(index).starts_with("deny") { "Deny" } else { "Allow" };
            Paragraph::menu_item(
                format!("{verb} {}", commands::explain_rules(&self.choices[index])),
                index == self.chosen,
            )
        };
        let help = Paragraph::text(
            "↑↓ rule · ←→ how long · Tab allow/deny · Ctrl+E edit · Enter confirm · Esc back",
            style::FAINT,
        );
        let syntax = Paragraph::text(self.text(self.chosen).replace('\n', " + "), style::FAINT)
            .prefixed("  rule: ", style::FAINT);
        let mut rows = wrap_all((0..self.choices.len()).map(choice).chain([syntax]), width);
        if rows.len() > height {
            rows = wrap_all([choice(self.chosen)], width);
        }
        rows.extend(wrap_all([lifetimes, help], width));
        rows.into()
    }
}
