//! The error that reaches the user: a kind, a cause and, where there is one, the fix.

use std::{fmt, io, path::Path};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The model, the disk or the network failed.
    Failed,
    /// The request does not fit the model's window.
    TooLong,
    /// The command line or the config is wrong.
    Usage,
    /// A `required` server is not there.
    MissingServer,
    NeedsLogin,
    Interrupted,
}

#[derive(Debug, Clone)]
pub struct Error {
    pub kind: Kind,
    cause: String,
    hint: Option<String>,
}

impl Error {
    pub fn new(kind: Kind, cause: impl fmt::Display) -> Self {
        Self { kind, cause: cause.to_string(), hint: None }
    }

    pub fn failed(cause: impl fmt::Display) -> Self {
        Self::new(Kind::Failed, cause)
    }

    pub fn usage(cause: impl fmt::Display) -> Self {
        Self::new(Kind::Usage, cause)
    }

    pub fn interrupted() -> Self {
        Self::new(Kind::Interrupted, "interrupted")
    }

    pub fn io(doing: &str, path: &Path, error: &io::Error) -> Self {
        Self::failed(format!("cannot {doing} {}: {error}", path.display()))
    }

    pub fn hint(mut self, hint: impl Into<String>) -> Self {
        self.hint = Some(hint.into());
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.hint.iter().try_for_each(|hint| write!(f, "\n{hint}"))
    }
}

impl std::error::Error for Error {}

/// The innermost cause, which is the one that says "connection refused".
pub fn root_cause<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> &'a (dyn std::error::Error + 'static) {
    error.source().map_or(error, root_cause)
}
