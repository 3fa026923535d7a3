//! A server's form: one field at a time, and nothing is sent before the whole has been shown.

use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    composer::Composer,
    frame::{self, Frame},
    keys::is_control,
    para::{Para, piece},
    preview::preview,
    screen::{Caret, Live, Size},
    style,
};
use crate::protocol::{Filled, Form, FormField, Input, Preview};

const CHOICES_SHOWN: usize = 6;

pub struct FormView {
    form: Arc<Form>,
    pub reply: oneshot::Sender<Filled>,
    frame: Frame,
    values: Vec<Option<Value>>,
    /// Past the last field stands the question whether to send.
    current: usize,
    editor: Composer,
    choice: usize,
    problem: Option<String>,
}

impl FormView {
    pub fn new(form: Arc<Form>, reply: oneshot::Sender<Filled>) -> Self {
        let values = form.fields.iter().map(|field| field.default.clone()).collect();
        let (frame, editor) = Default::default();
        let mut view =
            Self { form, reply, frame, values, current: 0, editor, choice: 0, problem: None };
        view.go_to(0);
        view
    }

    pub fn field(&mut self) -> Option<&mut Composer> {
        let field = self.form.fields.get(self.current)?;
        matches!(field.input, Input::Text | Input::Number).then_some(&mut self.editor)
    }

    pub fn on_key(&mut self, key: KeyEvent) -> Option<Filled> {
        let form = self.form.clone();
        match (key.code, form.fields.get(self.current)) {
            _ if !self.frame.arms_in().is_zero() => {}
            (KeyCode::Esc, _) => return Some(Filled::Cancelled),
            _ if is_control(key, 'd') => return Some(Filled::Declined),
            (KeyCode::PageUp | KeyCode::PageDown, _) => _ = self.frame.scroll(key.code),
            (KeyCode::BackTab, _) | (KeyCode::Up, None) => {
                self.go_to(self.current.saturating_sub(1))
            }
            (KeyCode::Char('n'), None) => return Some(Filled::Declined),
            (KeyCode::Char('y'), None) => {
                let named = form.fields.iter().zip(&self.values);
                let given =
                    named.filter_map(|(field, value)| Some((field.name.clone(), value.clone()?)));
                return Some(Filled::Sent(given.collect()));
            }
            (_, None) => {}
            (KeyCode::Enter | KeyCode::Tab, Some(field)) => self.leave(field),
            (_, Some(field)) => self.edit(field, key),
        }
        None
    }

    fn go_to(&mut self, index: usize) {
        (self.current, self.problem) = (index, None);
        let Some(field) = self.form.fields.get(index) else { return };
        let value = self.values[index].as_ref();
        self.editor.replace(&value.map(plain).unwrap_or_default());
        self.choice = choices(field).iter().position(|(_, own)| *own == value).unwrap_or(0);
    }

    fn edit(&mut self, field: &FormField, key: KeyEvent) {
        let choices = choices(field);
        match (&field.input, key.code) {
            (Input::Text | Input::Number, KeyCode::Up) => {
                self.go_to(self.current.saturating_sub(1))
            }
            (Input::Text | Input::Number, _) => self.editor.edit(key),
            (_, KeyCode::Up) => self.choice = self.choice.saturating_sub(1),
            (_, KeyCode::Down) => self.choice = (self.choice + 1).min(choices.len() - 1),
            (Input::SomeOf(all), KeyCode::Char(' ')) => {
                let flipped = all
                    .iter()
                    .enumerate()
                    .filter(|(at, (_, own))| self.is_ticked(own) != (*at == self.choice));
                let ticked: Vec<Value> = flipped.map(|(_, (_, own))| own.clone()).collect();
                self.values[self.current] = (!ticked.is_empty()).then(|| ticked.into());
            }
            _ => {}
        }
    }

    fn is_ticked(&self, choice: &Value) -> bool {
        self.values[self.current]
            .as_ref()
            .and_then(Value::as_array)
            .is_some_and(|all| all.contains(choice))
    }

    fn leave(&mut self, field: &FormField) {
        let value = match &field.input {
            Input::Text | Input::Number => field.read(&self.editor.text()),
            Input::OneOf(_) => choices(field)[self.choice].1.cloned(),
            Input::SomeOf(_) => self.values[self.current]
                .clone()
                .or(field.is_required.then(|| Value::Array(Vec::new()))),
        };
        self.problem = field.check(value.as_ref()).err().map(|error| error.to_string());
        if self.problem.is_none() {
            self.values[self.current] = value;
            self.go_to(self.current + 1);
        }
    }

    pub fn view(&mut self, size: Size) -> Live {
        let (form, width) = (self.form.clone(), size.width);
        let message = form
            .message
            .lines()
            .map(|line| Para::text(line, style::PLAIN).led_by("│ ", style::FAINT));
        let given = form.fields.iter().zip(&self.values).take(self.current);
        let given: Vec<_> = given
            .filter_map(|(field, value)| Some((field.title.clone(), plain(value.as_ref()?))))
            .collect();
        let given = (!given.is_empty())
            .then(|| [vec![Para::default()], preview(&Preview::Fields(given))].concat());
        let body: Vec<_> =
            message.chain(given.into_iter().flatten()).flat_map(|para| para.rows(width)).collect();
        let controls = match form.fields.get(self.current) {
            Some(field) => self.field_view(field, width),
            None => {
                let keys = [
                    ("y", "send this to the server"),
                    ("n", "decline"),
                    ("↑", "back"),
                    ("Esc", "cancel"),
                ];
                Live { rows: frame::keys(keys, width), caret: None }
            }
        };
        let heading = [format!("MCP server {}", form.server), "your answer goes to it".into()];
        self.frame.view("a server asks", &heading, &body, controls, size)
    }

    fn field_view(&mut self, field: &FormField, width: usize) -> Live {
        let need = if field.is_required { "required" } else { "optional" };
        let about = [
            format!("{} of {}", self.current + 1, self.values.len()),
            need.into(),
            field.description.clone(),
        ];
        let about = about.join(" · ");
        let label = [
            piece(&field.title, style::STRONG),
            piece(format!(" · {}", about.trim_end_matches([' ', '·'])), style::FAINT),
        ];
        let mut rows = Para::new(label).rows(width);
        let input = match field.input {
            Input::Text | Input::Number => self.editor.view(Size { width, height: 3 }, ""),
            _ => Live {
                rows: self.choice_paras(field).iter().map(|para| para.row(width)).collect(),
                caret: None,
            },
        };
        let caret = input.caret.map(|caret| Caret { row: caret.row + rows.len(), ..caret });
        rows.extend(input.rows);
        rows.extend(
            self.problem.iter().flat_map(|problem| Para::text(problem, style::BAD).rows(width)),
        );
        let tick = matches!(field.input, Input::SomeOf(_)).then_some(("Space", "tick"));
        let keys = tick.into_iter().chain([
            ("Enter", "next"),
            ("Shift+Tab", "back"),
            ("Ctrl+D", "decline"),
            ("Esc", "cancel"),
        ]);
        rows.extend(frame::keys(keys, width));
        Live { rows, caret }
    }

    fn choice_paras(&self, field: &FormField) -> Vec<Para> {
        let para = |(at, (label, value)): (usize, (&str, Option<&Value>))| {
            let tick = match (&field.input, value) {
                (Input::SomeOf(_), Some(value)) => {
                    if self.is_ticked(value) {
                        "[x] "
                    } else {
                        "[ ] "
                    }
                }
                _ => "",
            };
            let (mark, style) =
                if at == self.choice { ("❯ ", style::STRONG) } else { ("  ", style::PLAIN) };
            Para::text(format!("{tick}{label}"), style).led_by(mark, style::ACCENT)
        };
        let first = self.choice.saturating_sub(CHOICES_SHOWN - 2);
        choices(field).into_iter().enumerate().skip(first).take(CHOICES_SHOWN).map(para).collect()
    }
}

fn choices(field: &FormField) -> Vec<(&str, Option<&Value>)> {
    let (Input::OneOf(all) | Input::SomeOf(all)) = &field.input else { return Vec::new() };
    let none = (!field.is_required && matches!(field.input, Input::OneOf(_)))
        .then_some(("(leave it out)", None));
    none.into_iter().chain(all.iter().map(|(label, value)| (label.as_str(), Some(value)))).collect()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
