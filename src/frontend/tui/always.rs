//! Under "always": which rule, for how long, and whether it allows or denies.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::{
    composer::Composer,
    para::{Para, piece},
    screen::{Live, Size},
    style,
};
use crate::{
    commands,
    protocol::{Answer, Lifetime},
};

pub struct Always {
    choices: Vec<String>,
    chosen: usize,
    lifetime: usize,
    denies: bool,
    pub editor: Option<Composer>,
}

impl Always {
    pub fn new(choices: Vec<String>) -> Self {
        Self { choices, chosen: 0, lifetime: 0, denies: false, editor: None }
    }

    pub fn on_key(&mut self, key: KeyEvent) -> Option<Answer> {
        match (&mut self.editor, key.code) {
            (Some(editor), KeyCode::Enter) => {
                return Some(Answer::Always { rules: editor.take(), lifetime: self.lifetime() });
            }
            (Some(editor), _) => editor.edit(key),
            (None, KeyCode::Enter) => {
                return Some(Answer::Always {
                    rules: self.text(self.chosen),
                    lifetime: self.lifetime(),
                });
            }
            (None, KeyCode::Up) => self.chosen = self.chosen.saturating_sub(1),
            (None, KeyCode::Down) => self.chosen = (self.chosen + 1).min(self.choices.len() - 1),
            (None, KeyCode::Left) => self.lifetime = self.lifetime.saturating_sub(1),
            (None, KeyCode::Right) => {
                self.lifetime = (self.lifetime + 1).min(Lifetime::ALL.len() - 1)
            }
            (None, KeyCode::Tab) => self.denies = !self.denies,
            (None, KeyCode::Char('e')) if key.modifiers == KeyModifiers::CONTROL => {
                let mut editor = Composer::default();
                editor.paste(&self.text(self.chosen));
                self.editor = Some(editor);
            }
            (None, _) => {}
        }
        None
    }

    fn lifetime(&self) -> Lifetime {
        let offered = Lifetime::offered_for(&self.choices[self.chosen]);
        offered[self.lifetime.min(offered.len() - 1)]
    }

    fn text(&self, index: usize) -> String {
        let lines = self.choices[index].lines().map(|line| {
            line.strip_prefix("allow ")
                .filter(|_| self.denies)
                .map_or_else(|| line.to_owned(), |rest| format!("deny {rest}"))
        });
        lines.collect::<Vec<_>>().join("\n")
    }

    pub fn view(&mut self, width: usize) -> Live {
        let lifetimes = Lifetime::ALL.map(|lifetime| {
            piece(
                format!(" {lifetime} "),
                if lifetime == self.lifetime() { style::ACCENT.reversed() } else { style::FAINT },
            )
        });
        let lifetimes = Para::new(lifetimes).led_by("  ", style::PLAIN);
        if let Some(editor) = &mut self.editor {
            let mut view = editor.view(Size { width, height: 4 }, "");
            view.rows.extend(
                [lifetimes, Para::text("Enter confirm · Esc back", style::FAINT)]
                    .iter()
                    .flat_map(|para| para.rows(width)),
            );
            return view;
        }
        let choice = |index: usize| {
            let (mark, style) =
                if index == self.chosen { ("❯ ", style::STRONG) } else { ("  ", style::PLAIN) };
            Para::text(self.text(index).replace('\n', "  +  "), style).led_by(mark, style::ACCENT)
        };
        let help = Para::text(
            "↑↓ rule · ←→ how long · Tab allow/deny · Ctrl+E edit · Enter confirm · Esc back",
            style::FAINT,
        );
        let covers = Para::text(commands::meaning(&self.choices[self.chosen]), style::FAINT)
            .led_by("  covers ", style::FAINT);
        let paras = (0..self.choices.len()).map(choice).chain([covers, lifetimes, help]);
        Live { rows: paras.flat_map(|para| para.rows(width)).collect(), caret: None }
    }
}
