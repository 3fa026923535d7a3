//! `weir sessions`.

use clap::Subcommand;
use serde_json::json;

use super::args::Args;
use crate::{
    commands::sessions,
    error::Result,
    frontend::{
        headless::{self, output},
        tui,
    },
    render::{Report, Tone},
    session::{SessionStore, Stored},
    text,
};

#[derive(Debug, clap::Args)]
pub struct SessionArgs {
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,

    /// List those of every workspace
    #[arg(long, global = true)]
    all: bool,

    #[command(subcommand)]
    verb: Option<Verb>,
}

#[derive(Debug, Subcommand)]
enum Verb {
    /// This workspace's sessions, the latest first
    List,
    /// What was said, and a line for each call
    Show { id: String },
    /// The same with each call's result, as Markdown
    Export { id: String },
    /// Delete sessions, with their saved results
    Delete {
        #[arg(required = true)]
        ids: Vec<String>,
    },
}

pub fn run(SessionArgs { json, all, verb }: &SessionArgs, args: &Args) -> Result<()> {
    let setup = args.setup()?;
    let session_store = SessionStore(setup.dirs.sessions());
    let report = match verb.as_ref().unwrap_or(&Verb::List) {
        Verb::List if *all => sessions::list(&Vec::from_iter(session_store.all()), true),
        Verb::List => sessions::list(
            &Vec::from_iter(session_store.of_workspace(setup.workspace.root())),
            false,
        ),
        verb @ (Verb::Show { id } | Verb::Export { id }) => {
            let stored = session_store.find(id)?;
            let (records, damage) = stored.records();
            let page = match json {
                true => text::json_line(&records),
                false => headless::for_stdout(&sessions::markdown(
                    &stored,
                    &records,
                    matches!(verb, Verb::Export { .. }),
                )),
            };
            output(page)?;
            return damage.map_or(Ok(()), Err);
        }
        Verb::Delete { ids } => {
            let found: Vec<Stored> =
                ids.iter().map(|id| session_store.find(id)).collect::<Result<_>>()?;
            for stored in &found {
                stored.delete(|said| tui::forget(&setup.dirs.project(&stored.workspace), said))?;
            }
            let ids: Vec<&str> = found.iter().map(|stored| stored.id.as_str()).collect();
            Report::of(Tone::Plain, format!("Deleted {}.", ids.join(", ")))
                .with_json(json!({"deleted": ids}))
        }
    };
    output(if *json { text::json_line(&report.json) } else { report.to_string() })?;
    Ok(())
}
