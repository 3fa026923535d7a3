//! Questions that offer a list or take typed text, and the steps of the agent's plan.

/// A question that the user answers by choosing an option or typing a line.
#[derive(Debug)]
pub struct Choice {
    pub title: &'static str,
    pub message: String,
    /// Each option's label, and a remark to show next to it.
    pub options: Vec<(String, String)>,
    pub typing: TypingMode,
}

/// What it means when the user types during a [`Choice`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TypingMode {
    /// The text filters the options.
    Search,
    /// The text is the user's own answer.
    Answer,
    /// The text is an answer that is never shown.
    Secret,
}

/// The answer to a [`Choice`]: the index of an option, or typed text.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Chosen {
    Option(usize),
    Text(String),
}

/// One step of the plan that the agent keeps with its `plan` tool.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlanStep {
    pub text: String,
    pub state: StepState,
}

/// How far a step of the plan has got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StepState {
    Open,
    Current,
    Done,
}
