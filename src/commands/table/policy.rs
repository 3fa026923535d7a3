//! The verbs of `/policy` and `weir policy`.

use clap::{Args, Subcommand, ValueEnum};

// The verbs that `/policy` and `weir policy` share.
#[derive(Debug, Subcommand)]
pub enum PolicyVerb {
    /// Allow, for example, git commit, docs.rs or read PATH
    Allow(RuleWords),
    /// Deny, for example, git push or mcp_docs_*
    Deny(RuleWords),
    /// List the rules, with their numbers
    Rules,
    /// Remove the rule with this number
    Revoke {
        #[arg(value_name = "N")]
        number: String,
        #[command(flatten)]
        saving: Saving,
    },
    /// Show or set the risk tier of an MCP tool, or of a prefix*
    Risk {
        #[arg(requires = "tier")]
        tool: Option<String>,
        #[arg(value_name = "TIER|reset")]
        tier: Option<String>,
        #[command(flatten)]
        saving: Saving,
    },
    /// Block all network use, except a local model
    Airgap {
        #[arg(value_name = "on|off", ignore_case = true)]
        state: Option<OnOrOff>,
        #[command(flatten)]
        saving: Saving,
    },
}

// The verbs of `/policy`.
#[derive(Debug, Subcommand)]
pub enum ReplPolicyVerb {
    #[command(flatten)]
    Shared(PolicyVerb),
    /// Run every tier without asking; never saved
    Open {
        #[arg(value_name = "on|off", ignore_case = true)]
        state: Option<OnOrOff>,
        #[command(flatten)]
        saving: Saving,
    },
    /// Show the last N entries of the ledger
    Egress {
        #[arg(value_name = "N", default_value = "20")]
        count: usize,
    },
}

// The words of a rule, after `allow` or `deny`.
#[derive(Debug, Args)]
pub struct RuleWords {
    /// The rule; end it with --everywhere to keep it for all projects
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    pub rule: Vec<String>,
}

// The `--save` flag, which only the REPL needs.
#[derive(Debug, Args)]
pub struct Saving {
    #[arg(long, alias = "everywhere", hide = true)]
    pub save: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum OnOrOff {
    On,
    Off,
}
