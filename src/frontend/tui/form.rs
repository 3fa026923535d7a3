//! The dialog for an MCP server's form (elicitation).

use std::sync::Arc;

use crossterm::event::{KeyCode, KeyEvent};
use serde_json::Value;
use tokio::sync::oneshot;

use super::{
    frame::{self, DialogFrame},
    input_box::InputBox,
    keys::is_control,
    paragraph::{Paragraph, ScreenRow, piece, wrap_all},
    preview,
    screen::{LiveRegion, Size},
    style,
};
use crate::protocol::{Filled, Form, FormField, FormInput, Preview};

const CHOICES_SHOWN: usize = 6;
const FIELD_KEYS: [(&str, &str); 4] =
    [("Enter", "next"), ("Shift+Tab", "back"), ("Ctrl+D", "decline"), ("Esc", "cancel")];
const CONFIRM_KEYS: [(&str, &str); 4] =
    [("y", "send this to the server"), ("n", "decline"), ("↑", "back"), ("Esc", "cancel")];

/// An open form. It asks for one field at a time, and sends nothing until it has shown all the
/// values.
pub struct FormView {
    form: Arc<Form>,
    pub reply: oneshot::Sender<Filled>,
    pub frame: DialogFrame,
    values: Vec<Option<Value>>,
    /// The index of the field being filled in. One past the last field is the question whether to
    /// send.
    current: usize,
    editor: InputBox,
    /// The selected option, in a field that has options.
    choice: usize,
    problem: Option<String>,
}

impl FormView {
    /// Opens the form at its first field, with the defaults filled in.
    pub fn new(form: Arc<Form>, reply: oneshot::Sender<Filled>) -> Self {
        let values = form.fields.iter().map(|field| field.default.clone()).collect();
        let mut view = Self {
            form,
            reply,
            frame: DialogFrame::default(),
            values,
            current: 0,
            editor: InputBox::default(),
            choice: 0,
            problem: None,
        };
        view.go_to(0);
        view
    }

    /// Returns the text field that a paste belongs in, if the current field takes text.
    pub fn field(&mut self) -> Option<&mut InputBox> {
        let field = self.form.fields.get(self.current)?;
        matches!(field.input, FormInput::Text | FormInput::Number).then_some(&mut self.editor)
    }

    /// Handles a key, and returns the result once the form is sent, declined or cancelled.
    pub fn on_key(&mut self, key: KeyEvent) -> Option<Filled> {
        let form = self.form.clone();
        match (key.code, form.fields.get(self.current)) {
            _ if !self.frame.key_delay_left().is_zero() => {}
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
            (KeyCode::Enter | KeyCode::Tab, Some(field)) => self.submit_field(field),
            (_, Some(field)) => self.edit(field, key),
        }
        None
    }

    fn go_to(&mut self, index: usize) {
        self.current = index;
        self.problem = None;
        let Some(field) = self.form.fields.get(index) else { return };
        let value = self.values[index].as_ref();
        self.editor.replace(&value.map(plain).unwrap_or_default());
        self.choice = choices(field).iter().position(|(_, option)| *option == value).unwrap_or(0);
    }

    fn edit(&mut self, field: &FormField, key: KeyEvent) {
        let choices = choices(field);
        match (&field.input, key.code) {
            (FormInput::Text | FormInput::Number, KeyCode::Up) => {
                self.go_to(self.current.saturating_sub(1))
            }
            (FormInput::Text | FormInput::Number, _) => self.editor.edit(key),
            (_, KeyCode::Up) => self.choice = self.choice.saturating_sub(1),
            (_, KeyCode::Down) => self.choice = (self.choice + 1).min(choices.len() - 1),
            (FormInput::SomeOf(all), KeyCode::Char(' ')) => {
                let options = all.iter().map(|(_, value)| value).enumerate();
                let ticked =
                    options.filter(|&(at, value)| self.is_ticked(value) != (at == self.choice));
                let ticked: Vec<Value> = ticked.map(|(_, value)| value.clone()).collect();
                self.values[self.current] = (!ticked.is_empty()).then(|| ticked.into());
            }
            _ => {}
        }
    }

    fn is_ticked(&self, choice: &Value) -> bool {
        matches!(&self.values[self.current], Some(Value::Array(ticked)) if ticked.contains(choice))
    }

    /// Checks the current field's value, and moves on if it is valid.
    fn submit_field(&mut self, field: &FormField) {
        let value = match &field.input {
            FormInput::Text | FormInput::Number => field.read(&self.editor.text()),
            FormInput::OneOf(_) => choices(field)[self.choice].1.cloned(),
            FormInput::SomeOf(_) => self.values[self.current]
                .clone()
                .or(field.is_required.then(|| Value::Array(Vec::new()))),
        };
        self.problem = field.check(value.as_ref()).err().map(|error| error.to_string());
        if self.problem.is_none() {
            self.values[self.current] = value;
            self.go_to(self.current + 1);
        }
    }

    /// Lays out the server's message, the values so far, and the current field.
    pub fn view(&mut self, size: Size) -> LiveRegion {
        let form = self.form.clone();
        let width = size.width;
        let quoted = |line| Paragraph::text(line, style::PLAIN).prefixed("│ ", style::FAINT);
        let mut body = Vec::from_iter(form.message.lines().map(quoted));
        let given = form.fields.iter().zip(&self.values).take(self.current);
        let given: Vec<_> = given
            .filter_map(|(field, value)| Some((field.title.clone(), plain(value.as_ref()?))))
            .collect();
        if !given.is_empty() {
            body.push(Paragraph::default());
            body.extend(
                preview::sections(&Preview::Fields(given))
                    .iter()
                    .flat_map(|section| section(width)),
            );
        }
        let controls = match form.fields.get(self.current) {
            Some(field) => self.field_view(field, width),
            None => frame::keys(CONFIRM_KEYS, width).into(),
        };
        let heading = [format!("MCP server {}", form.server), "your answer goes to it".into()];
        self.frame.view("a server asks", &heading, &wrap_all(body, width), controls, size)
    }

    fn field_view(&mut self, field: &FormField, width: usize) -> LiveRegion {
        let need = if field.is_required { "required" } else { "optional" };
        let position = format!("{} of {}", self.current + 1, self.values.len());
        let about = format!(" · {position} · {need} · {}", field.description);
        let about = piece(about.trim_end_matches([' ', '·']), style::FAINT);
        let label = Paragraph::new([piece(&field.title, style::STRONG), about]);
        let mut view = match field.input {
            FormInput::Text | FormInput::Number => self.editor.view(Size { width, height: 3 }, ""),
            _ => self.choice_rows(field, width).into(),
        };
        if let Some(problem) = &self.problem {
            view.rows.extend(Paragraph::text(problem, style::BAD).rows(width));
        }
        let tick = matches!(field.input, FormInput::SomeOf(_)).then_some(("Space", "tick"));
        view.rows.extend(frame::keys(tick.into_iter().chain(FIELD_KEYS), width));
        view.below(label.rows(width))
    }

    fn choice_rows(&self, field: &FormField, width: usize) -> Vec<ScreenRow> {
        let row = |(at, (label, value)): (usize, (&str, Option<&Value>))| {
            let tick = match (&field.input, value) {
                (FormInput::SomeOf(_), Some(value)) if self.is_ticked(value) => "[x] ",
                (FormInput::SomeOf(_), Some(_)) => "[ ] ",
                _ => "",
            };
            Paragraph::menu_item(format!("{tick}{label}"), at == self.choice).row(width)
        };
        let first = self.choice.saturating_sub(CHOICES_SHOWN - 2);
        choices(field).into_iter().enumerate().skip(first).take(CHOICES_SHOWN).map(row).collect()
    }
}

/// Returns the label and the value of each of a field's options. An optional single choice also
/// gets an option with no value.
fn choices(field: &FormField) -> Vec<(&str, Option<&Value>)> {
    let (FormInput::OneOf(all) | FormInput::SomeOf(all)) = &field.input else { return Vec::new() };
    let none = (!field.is_required && matches!(field.input, FormInput::OneOf(_)))
        .then_some(("(leave it out)", None));
    none.into_iter().chain(all.iter().map(|(label, value)| (label.as_str(), Some(value)))).collect()
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
