//! `weir sessions`.

use serde_json::json;

use super::args::Args;
use crate::{
    commands::{
        sessions,
        table::{SessionArgs, SessionVerb},
    },
    error::Result,
    frontend::{
        headless::{self, output},
        tui,
    },
    render::{Report, Tone},
    session::{SessionStore, Stored},
    text,
};

pub fn run(SessionArgs { json, all, verb }: &SessionArgs, args: &Args) -> Result<()> {
    let setup = args.setup()?;
    let session_store = SessionStore(setup.dirs.sessions());
    let report = match verb.as_ref().unwrap_or(&SessionVerb::List) {
        SessionVerb::List if *all => sessions::list(&Vec::from_iter(session_store.all()), true),
        SessionVerb::List => sessions::list(
            &Vec::from_iter(session_store.of_workspace(setup.workspace.root())),
            false,
        ),
        verb @ (SessionVerb::Show { id } | SessionVerb::Export { id }) => {
            let stored = session_store.find(id)?;
            let (records, damage) = stored.records();
            let page = match json {
                true => text::json_line(&records),
                false => headless::for_stdout(&sessions::markdown(
                    &stored,
                    &records,
                    matches!(verb, SessionVerb::Export { .. }),
                )),
            };
            output(page)?;
            return damage.map_or(Ok(()), Err);
        }
        SessionVerb::Delete { ids } => {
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
