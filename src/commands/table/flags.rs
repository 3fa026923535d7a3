//! The flags that say what a turn may do. They can come before or after a subcommand's name, and
//! the later ones win.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::{
    config::{AutoApprove, Effort},
    engine::EngineOptions,
    types::{HostPattern, NamePattern, Tier},
};

// The flags of every command that runs turns.
#[derive(Debug, clap::Args)]
pub struct TurnFlags {
    /// The model to use, such as ollama/qwen3, or an alias from `models` in the config
    #[arg(short, long, value_name = "PROVIDER/MODEL")]
    model: Option<String>,

    /// How long the model thinks: none, low, medium, high, xhigh or max
    #[arg(long, value_name = "EFFORT")]
    effort: Option<Effort>,

    /// Start in plan mode, in which only read-only calls run
    #[arg(long)]
    plan: bool,

    #[command(flatten)]
    gate: GateFlags,

    /// Let a tool tagged egress run even when the conversation has both outside content and
    /// sensitive data
    #[arg(long)]
    allow_trifecta: bool,

    /// Let web_fetch and commands connect to this host: docs.rs, '*.example.com', localhost:8000;
    /// repeatable
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<HostPattern>,

    /// Make another folder part of the workspace; repeatable
    #[arg(long, value_name = "DIR")]
    add_dir: Vec<PathBuf>,

    /// Run commands outside the sandbox, which makes each one destructive and untracked
    #[arg(long)]
    no_sandbox: bool,

    /// How many model replies one turn may take; by default 200
    #[arg(long, value_name = "N")]
    max_steps: Option<NonZeroUsize>,

    /// Stop once the model has cost this many US dollars
    #[arg(long, value_name = "USD", value_parser = dollars)]
    budget: Option<f64>,

    /// Run this when the model has changed files and answers, and hand a failure back to it
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,

    /// Add this to the system prompt
    #[arg(long = "append-system-prompt", value_name = "TEXT", allow_hyphen_values = true)]
    appended_prompt: Option<String>,
}

// The flags about approval, which `weir mcp call` takes too.
#[derive(Debug, clap::Args)]
pub struct GateFlags {
    /// The highest tier that runs without asking
    #[arg(long, value_name = "TIER", value_parser = tiers(), ignore_case = true)]
    auto_approve: Option<AutoApprove>,

    /// The same as --auto-approve destructive
    #[arg(long, conflicts_with = "auto_approve")]
    yolo: bool,

    /// Run this tool without asking: a name or prefix*; repeatable
    #[arg(long, value_name = "PATTERN")]
    allow_tool: Vec<NamePattern>,

    /// Block this tool: a name or prefix*; repeatable
    #[arg(long, value_name = "PATTERN")]
    deny_tool: Vec<NamePattern>,

    /// Block all network use, except a model on this machine
    #[arg(long)]
    airgap: bool,
}

impl TurnFlags {
    /// Returns the `earlier` options with these flags applied on top.
    pub fn apply_to(&self, earlier: EngineOptions) -> EngineOptions {
        self.gate.apply_to(EngineOptions {
            model: self.model.clone().or(earlier.model),
            effort: self.effort.or(earlier.effort),
            plan_mode: self.plan || earlier.plan_mode,
            allow_trifecta: self.allow_trifecta || earlier.allow_trifecta,
            allow_hosts: [earlier.allow_hosts, self.allow_host.clone()].concat(),
            add_folders: [earlier.add_folders, self.add_dir.clone()].concat(),
            no_sandbox: self.no_sandbox || earlier.no_sandbox,
            max_steps: self.max_steps.or(earlier.max_steps),
            budget: self.budget.or(earlier.budget),
            check: self.check.clone().or(earlier.check),
            appended_prompt: self.appended_prompt.clone().or(earlier.appended_prompt),
            ..earlier
        })
    }
}

impl GateFlags {
    /// Returns the `earlier` options with these flags applied on top.
    pub fn apply_to(&self, earlier: EngineOptions) -> EngineOptions {
        let yolo = self.yolo.then_some(AutoApprove::OPEN);
        EngineOptions {
            auto_approve: self.auto_approve.or(yolo).or(earlier.auto_approve),
            airgap: self.airgap || earlier.airgap,
            allow_tools: [earlier.allow_tools, self.allow_tool.clone()].concat(),
            deny_tools: [earlier.deny_tools, self.deny_tool.clone()].concat(),
            ..earlier
        }
    }
}

fn tiers() -> impl TypedValueParser<Value = AutoApprove> {
    PossibleValuesParser::new(["none"].into_iter().chain(Tier::ALL.map(Tier::name)))
        .try_map(|word| word.parse::<AutoApprove>())
}

fn dollars(text: &str) -> Result<f64, &'static str> {
    let amount = text.trim().trim_start_matches('$').parse::<f64>().ok();
    amount
        .filter(|amount| amount.is_finite() && *amount > 0.0)
        .ok_or("write an amount above zero, such as 2.50")
}
