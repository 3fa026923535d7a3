//! Whatever takes the keys from the composer until it is answered.

use std::time::Duration;

use crossterm::event::{KeyCode, KeyEvent};
use tokio::sync::oneshot;

use super::{
    approval::{Approval, Reaction},
    composer::Composer,
    form::FormView,
    keys::is_control,
    para::Para,
    picker::Picker,
    review::ReviewView,
    screen::{Live, Size},
    style,
};
use crate::protocol::{Answer, Event};

/// Dropping one answers it with no.
pub enum Dialog {
    Approval(Box<Approval>),
    Form(Box<FormView>),
    Review(Box<ReviewView>),
    Picker(Box<Picker>),
    Paused(oneshot::Sender<()>),
}

pub enum Effect {
    Open(Dialog),
    Closed,
    /// Closed, and the work that asked is to stop too.
    Interrupted,
    /// The key, after this text, belongs to a message that the user is typing.
    Typed(Box<Approval>, String),
}

impl Dialog {
    /// Gives back an event that asks nothing.
    pub fn of(event: Event, has_draft: bool) -> Result<Self, Event> {
        match event {
            Event::Question(pending) => {
                Ok(Self::Approval(Approval::new(pending, has_draft).into()))
            }
            Event::Form(form, reply) => Ok(Self::Form(FormView::new(form, reply).into())),
            Event::Review(review, reply) => Ok(Self::Review(ReviewView::new(review, reply).into())),
            Event::Choice(choice, reply) => Ok(Self::Picker(Picker::new(choice, reply).into())),
            other => Err(other),
        }
    }

    /// Whoever asked has given up.
    pub fn is_void(&self) -> bool {
        match self {
            Self::Approval(approval) => approval.is_void(),
            Self::Form(form) => form.reply.is_closed(),
            Self::Review(review) => review.reply.is_closed(),
            Self::Picker(picker) => picker.reply.is_closed(),
            Self::Paused(resume) => resume.is_closed(),
        }
    }

    /// How long its view stays right if nothing happens.
    pub fn next_frame(&self) -> Duration {
        match self {
            Self::Approval(approval) => approval.next_frame(),
            _ => Duration::MAX,
        }
    }

    /// Returns it if it stays open.
    pub fn on_pause(self) -> Option<Self> {
        match self {
            Self::Approval(approval) if let Some(answer) = approval.settled() => {
                approval.answer(answer);
                None
            }
            open => Some(open),
        }
    }

    /// The field that a paste belongs in, if it has one open.
    pub fn field(&mut self) -> Option<&mut Composer> {
        match self {
            Self::Approval(approval) => approval.field(),
            Self::Form(form) => form.field(),
            Self::Picker(picker) => Some(&mut picker.editor),
            Self::Review(_) | Self::Paused(_) => None,
        }
    }

    pub fn on_key(self, key: KeyEvent) -> Effect {
        match self {
            Self::Review(_) if is_control(key, 'c') => return Effect::Closed,
            Self::Approval(approval) if is_control(key, 'c') => {
                approval.answer(Answer::No { reason: None });
                return Effect::Interrupted;
            }
            _ if is_control(key, 'c') => return Effect::Interrupted,
            Self::Paused(_) if key.code == KeyCode::Esc => return Effect::Interrupted,
            Self::Paused(resume) => drop(resume.send(())),
            Self::Approval(mut approval) => match approval.on_key(key) {
                Reaction::Answered(answer) => approval.answer(answer),
                Reaction::Handled => return Effect::Open(Self::Approval(approval)),
                Reaction::Typed(start) => return Effect::Typed(approval, start),
            },
            Self::Form(mut form) => match form.on_key(key) {
                Some(filled) => drop(form.reply.send(filled)),
                None => return Effect::Open(Self::Form(form)),
            },
            Self::Picker(mut picker) => match picker.on_key(key) {
                Some(Some(chosen)) => drop(picker.reply.send(chosen)),
                Some(None) => {}
                None => return Effect::Open(Self::Picker(picker)),
            },
            Self::Review(mut review) => match review.on_key(key) {
                Some(accepted) => drop(review.reply.send(accepted)),
                None => return Effect::Open(Self::Review(review)),
            },
        }
        Effect::Closed
    }

    pub fn view(&mut self, size: Size, draft: &mut Composer) -> Live {
        match self {
            Self::Approval(approval) => approval.view(size, draft),
            Self::Form(form) => form.view(size),
            Self::Review(review) => review.view(size),
            Self::Picker(picker) => picker.view(size),
            Self::Paused(_) => {
                let text = "Paused. Any key brings the question back; Esc leaves it denied.";
                Live { rows: Para::text(text, style::WARN).rows(size.width), caret: None }
            }
        }
    }
}
