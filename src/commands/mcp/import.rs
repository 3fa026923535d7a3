//! `weir mcp import`: copies other programs' servers into the config.

use std::path::{Path, PathBuf};

use serde_json::json;

use crate::{
    config::{self, Config},
    engine::Conversation,
    error::Result,
    import::{self, ImportedServer, ServerDraft},
    render::{Report, Tone},
    text,
};

/// What becomes of one server in another program's file.
pub struct PlannedServer {
    pub name: String,
    pub plan: ServerPlan,
    pub remarks: Vec<String>,
}

/// Whether a server is added.
pub enum ServerPlan {
    Add(Box<ServerDraft>),
    /// The config has a server of that name, which `is_same` if it has the same address.
    Present {
        is_same: bool,
    },
    Invalid,
}

impl PlannedServer {
    /// Plans the import of each server in `file`. Those that would be added are put in `config`.
    pub fn all_in(
        conversation: &Conversation,
        config: &mut Config,
        file: &Path,
    ) -> Result<Vec<Self>> {
        let workspace = &conversation.project.workspace;
        let mut planned = Vec::new();
        for mut server in
            import::import(file, Some(workspace.root()).filter(|_| workspace.has_usable_root()))?
        {
            server.choose_name(&config.servers);
            let ImportedServer { name, entry, mut remarks, .. } = server;
            let own = config.server(&name).ok();
            // An entry can be read only under a name that is free.
            let free_name = if own.is_some() { "entry-to-compare" } else { &name };
            let drafted = ServerDraft::new(&name, &entry, &conversation.engine.dirs)
                .and_then(|draft| Ok((config.read_server(free_name, &draft.entry)?, draft)));
            let plan = match (own, drafted) {
                (Some(own), drafted) => {
                    remarks = vec![format!("the config already has it, as {}", own.address())];
                    let is_same = drafted.is_ok_and(|(new, _)| new.address() == own.address());
                    ServerPlan::Present { is_same }
                }
                (_, Err(problem)) => {
                    remarks = vec![problem.to_string()];
                    ServerPlan::Invalid
                }
                (_, Ok((server, draft))) => {
                    remarks.insert(0, server.address());
                    for secret in draft.secret_names() {
                        remarks.push(format!("{secret} is kept outside the config"));
                    }
                    for variable in
                        draft.variables().iter().filter(|name| config.vars.get(name).is_none())
                    {
                        remarks.push(format!("it needs {variable}: set that, or run `weir mcp secret {name} {variable}`"));
                    }
                    config.servers.push(server);
                    ServerPlan::Add(draft.into())
                }
            };
            planned.push(Self { name, plan, remarks });
        }
        Ok(planned)
    }

    /// Saves the server in the config at `path`, with its secrets, if it is to be added.
    pub fn perform(&self, path: &Path) -> Result<()> {
        if let ServerPlan::Add(draft) = &self.plan {
            let stored = draft.store_secrets()?;
            config::save_server(path, &self.name, Some(&draft.entry))?;
            stored.keep();
        }
        Ok(())
    }
}

/// Copies the servers in other programs' config `files` into weir's config, without starting or
/// connecting to any. Returns the report, and whether every entry was valid.
pub fn import(
    conversation: &Conversation,
    files: &[PathBuf],
    is_dry_run: bool,
) -> Result<(Report, bool)> {
    let root = conversation.project.workspace.root();
    let mut config = Config::load(conversation.engine.config().source.clone(), root)?;
    let mut report = Report::default();
    let mut results = Vec::new();
    for file in files {
        let found = match PlannedServer::all_in(conversation, &mut config, file) {
            Err(error) if files.len() > 1 => {
                let error = error.to_string();
                report = report.text(Tone::Bad, &error);
                results.push(json!({"file": file, "status": "skipped", "remarks": [error]}));
                continue;
            }
            found => found?,
        };
        let count = text::count(found.len(), "server");
        report = report.text(Tone::Strong, format!("{}: {count}", file.display()));
        for server in found {
            let (tone, status) = match server.plan {
                ServerPlan::Present { .. } => (Tone::Faint, "present"),
                ServerPlan::Invalid => (Tone::Bad, "skipped"),
                ServerPlan::Add(_) if is_dry_run => (Tone::Good, "would add"),
                ServerPlan::Add(_) => {
                    server.perform(&config.source.path).map(|()| (Tone::Good, "added"))?
                }
            };
            let PlannedServer { name, remarks, .. } = server;
            report = report.line([(tone, format!("  {status} ")), (Tone::Strong, name.clone())]);
            for remark in &remarks {
                report = report.line([(Tone::Plain, format!("    {remark}"))]);
            }
            results.push(json!({"file": file, "name": name, "status": status, "remarks": remarks}));
        }
    }
    if results.iter().any(|result| result["status"] == "added") {
        let advice = "weir asks before their tools run. `weir mcp test` tests each server.";
        report = report.text(Tone::Plain, advice);
    }
    let all_valid = results.iter().all(|result| result["status"] != "skipped");
    Ok((report.with_json(results.into()), all_valid))
}
