//! The error that reaches the user: a kind, a message, its source and, where there is one, the fix.

use std::{error::Error as StdError, fmt, io, path::Path, sync::Arc};

/// A result whose error is shown to the user.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What sort of thing went wrong. It decides the exit code.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ErrorKind {
    /// The model, the disk or the network failed.
    Failed,
    /// The request does not fit the model's context window.
    TooLong,
    /// The request has more bytes than the model's server takes.
    TooManyBytes,
    /// The model's server has turned the request down, for a reason that weir does not recognise.
    Rejected,
    /// The model or its provider has declined to answer, because of what the conversation says.
    Declined,
    /// No further request may be made, because of `--budget`.
    OverBudget,
    /// The command line or the config is wrong.
    Usage,
    /// A `required` server is not available.
    MissingServer,
    /// A server needs the user to log in.
    NeedsLogin,
    Interrupted,
}

/// An error to show to the user, as `message: source` and then each hint on a line of its own.
///
/// The constructors take text. An underlying error is not formatted into that text but attached,
/// as in `Error::failed("cannot read stdin").because(error)`, so that it can still be inspected.
#[derive(Debug, Clone)]
pub struct Error {
    pub kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn StdError + Send + Sync>>,
    /// False where the message already says what the source does.
    shows_source: bool,
    hints: Vec<String>,
}

impl Error {
    /// Returns an error with no source and no hint.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None, shows_source: false, hints: Vec::new() }
    }

    /// Returns an error for something that went wrong at run time.
    pub fn failed(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Failed, message)
    }

    /// Returns an error in the command line or the config.
    pub fn usage(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, message)
    }

    /// Returns the error for work that the user interrupted.
    pub fn interrupted() -> Self {
        Self::new(ErrorKind::Interrupted, "interrupted")
    }

    /// Returns the error for a failed file operation, shown as `cannot {doing} {path}: {source}`.
    pub fn io(doing: &str, path: &Path, source: io::Error) -> Self {
        Self::failed(format!("cannot {doing} {}", path.display())).because(source)
    }

    /// Returns an error that has no message of its own, and reads just as `source` does.
    pub fn wrap(source: impl StdError + Send + Sync + 'static) -> Self {
        Self::failed(source.to_string()).restating(source)
    }

    /// Attaches the error that led to this one, to be shown after the message and a colon.
    pub fn because(self, source: impl StdError + Send + Sync + 'static) -> Self {
        Self { shows_source: true, ..self.restating(source) }
    }

    /// Attaches a source without showing it, for a message that quotes it or puts it in other
    /// words.
    pub fn restating(self, source: impl StdError + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), shows_source: false, ..self }
    }

    /// Changes the kind, and keeps the message, the source and the hints.
    pub fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }

    /// Adds a line that tells the user what to do, after any that are there already.
    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hints.push(hint.into());
        self
    }

    /// Drops this error's own hints, for a caller that has better advice.
    pub fn without_hints(self) -> Self {
        Self { hints: Vec::new(), ..self }
    }

    /// Returns an error that shows only the first line of this one, and has this one as its source.
    pub fn first_line(self) -> Self {
        Self::new(self.kind, self.to_string().lines().next().unwrap_or_default()).restating(self)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.source {
            Some(source) if self.shows_source => write!(f, "{}: {source}", self.message)?,
            _ => f.write_str(&self.message)?,
        }
        for hint in &self.hints {
            write!(f, "\n{hint}")?;
        }
        Ok(())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        Some(self.source.as_deref()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unreadable() -> Error {
        Error::io("read", Path::new("a.txt"), io::Error::new(io::ErrorKind::NotFound, "it is gone"))
    }

    #[test]
    fn the_source_can_be_reached_however_it_is_shown() {
        let gone = io::Error::new(io::ErrorKind::NotFound, "it is gone");
        for (error, text) in [
            (unreadable(), "cannot read a.txt: it is gone"),
            (unreadable().with_kind(ErrorKind::Usage), "cannot read a.txt: it is gone"),
            (unreadable().hint("Make it.").first_line(), "cannot read a.txt: it is gone"),
            (Error::failed("no notes").restating(unreadable()), "no notes"),
            (Error::wrap(gone), "it is gone"),
        ] {
            assert_eq!(error.to_string(), text);
            let mut sources = std::iter::successors(error.source(), |&source| source.source());
            let source = sources.find_map(|source| source.downcast_ref::<io::Error>());
            assert_eq!(source.map(io::Error::kind), Some(io::ErrorKind::NotFound), "{text}");
        }
    }

    #[test]
    fn hints_accumulate_after_those_of_the_source() {
        let error = Error::usage("no config").because(unreadable().hint("One.")).hint("Two.");
        let error = error.hint("Three.");
        let start = "no config: cannot read a.txt: it is gone\nOne.";
        assert_eq!(error.to_string(), format!("{start}\nTwo.\nThree."));
        assert_eq!(error.without_hints().to_string(), start);
    }
}
