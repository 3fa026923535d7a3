//! The verbs of `/tasks` and `weir tasks`.

use clap::Subcommand;

/// The most attempts that one prompt can have.
const MAX_ATTEMPTS: usize = 16;

// The arguments of `weir tasks`.
#[derive(Debug, clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct TaskArgs {
    /// Print the list as JSON
    #[arg(long)]
    pub json: bool,

    #[command(subcommand)]
    pub verb: Option<TaskVerb>,
}

// The verbs that `/tasks` and `weir tasks` share.
#[derive(Debug, Subcommand)]
pub enum TaskVerb {
    /// List each task's state, change, check and cost
    List,
    /// Show a task's transcript
    Show { name: String },
    /// Show what a task has changed
    Diff {
        name: String,
        #[arg(allow_hyphen_values = true)]
        path: Option<String>,
    },
    /// Merge a task's changes into your files
    Apply { name: String },
    /// Merge your later changes into a task's copy
    Update { name: String },
    /// Delete tasks, with their copies
    Drop {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
        /// Do not ask, even if changes would be lost
        #[arg(long)]
        force: bool,
    },
}

// The verbs of `/tasks`.
#[derive(Debug, Subcommand)]
pub enum ReplTaskVerb {
    #[command(flatten)]
    Shared(TaskVerb),
    /// Send a task a message, or have it go on
    Send {
        name: String,
        #[arg(allow_hyphen_values = true)]
        message: Option<String>,
    },
    /// Interrupt a task
    Stop { name: String },
}

/// Parses the value of `--attempts`.
pub fn attempts(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MAX_ATTEMPTS).contains(count));
    count.ok_or_else(|| format!("write a number of attempts from 1 to {MAX_ATTEMPTS}"))
}
