//! A list to choose from, or a line to type.

#[derive(Debug)]
pub struct Choice {
    pub title: &'static str,
    pub message: String,
    /// Each one's label, and a remark beside it.
    pub options: Vec<(String, String)>,
    pub typing: Typing,
}

/// What typed text is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Typing {
    Search,
    /// An answer of the user's own.
    Answer,
    /// An answer that is never shown.
    Secret,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Chosen {
    Option(usize),
    Text(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanStep {
    pub text: String,
    pub state: StepState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepState {
    Open,
    Current,
    Done,
}
