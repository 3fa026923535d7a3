//! Bringing the user's hooks for other agents into weir's own file of them.

use std::path::PathBuf;

use crate::{
    config::{
        Config, HOOKS_FILE,
        other_agents::{
            PersonalFolders,
            hooks::{
                HookReader, IMPORTED_GUARDS_KEY, are_hooks_off, commands_of_guards, handlers_of,
                hooks_in, one_or_more,
            },
            permission::PermissionContext,
            read_settings,
        },
    },
    error::{Error, Result},
    store,
    types::DefinedBy,
    yaml::{Node, tree::parse_json},
};

const EARLIER_FILE: &str = "hooks.before-import.json";

/// The new content of the user's file of hooks.
pub struct HookImport {
    path: PathBuf,
    content: Node,
    /// The file's present text, if it has comments that the new content lacks.
    with_comments: Option<String>,
    /// A description of each hook that is new in it.
    pub new_hooks: Vec<String>,
}

impl HookImport {
    /// Finds the hooks that `config` does not have yet, if there are any. Those that weir cannot run
    /// are named in `left_behind`.
    pub fn plan(
        personal: &PersonalFolders,
        config: &Config,
        context: &PermissionContext<'_>,
        left_behind: &mut Vec<String>,
    ) -> Result<Option<Self>> {
        let path = config.personal_folder.join(HOOKS_FILE);
        let mut content = read_settings(&path)?.unwrap_or(Node::Null);
        let mut hooks = config.hooks.clone();
        // A file that cannot be read is reported where its rules are read.
        let read = |file: &PathBuf| read_settings(file).ok().flatten().unwrap_or(Node::Null);
        let codex_config = personal.codex.join("config.toml");
        let mut files = vec![(personal.claude.join("settings.json"), false)];
        if are_hooks_off(&read(&codex_config)) != Some(true) {
            files.extend([(codex_config, true), (personal.codex.join("hooks.json"), true)]);
        }
        let mut guards = Vec::new();
        for (file, is_for_codex) in files {
            let reader = HookReader::new(DefinedBy::User, is_for_codex, context);
            let settings = read(&file);
            let Some(section) = hooks_in(&settings) else { continue };
            guards.extend(commands_of_guards(section));
            let notes = reader.add_hooks(&mut Vec::new(), section);
            for note in notes.warnings.iter().chain(&notes.not_used) {
                left_behind.push(format!("{}: {note}", personal.show(&file)));
            }
            for (event, groups) in section.entries() {
                for group in one_or_more(groups) {
                    // A handler that weir cannot run would be warned about at every start.
                    let is_new = |handler: &&Node| {
                        let (count, mut alone) = (hooks.len(), group.clone());
                        alone.set(&["hooks"], (*handler).clone());
                        reader.add_hooks(&mut hooks, &Node::map([(event, alone)]));
                        hooks.len() > count
                    };
                    let new = Vec::from_iter(handlers_of(group).iter().filter(is_new).cloned());
                    if !new.is_empty() {
                        let keys = [reader.personal_key(), event];
                        let mut kept =
                            content.get(&keys).map(one_or_more).unwrap_or_default().to_vec();
                        let matcher = group.get(&["matcher"]).cloned().unwrap_or("".into());
                        kept.push(Node::map([("matcher", matcher), ("hooks", Node::List(new))]));
                        content.set(&keys, Node::List(kept));
                    }
                }
            }
        }
        content.set(&[IMPORTED_GUARDS_KEY], Node::list(guards));
        let with_comments = store::read_text(&path)?.filter(|text| {
            !text.trim().is_empty() && parse_json(text).is_err() && hooks.len() > config.hooks.len()
        });
        if with_comments.is_some() {
            left_behind.push(format!("the comments in {HOOKS_FILE}: {EARLIER_FILE} keeps them"));
        }
        let new_hooks = hooks[config.hooks.len()..]
            .iter()
            .map(|hook| format!("on {}: {}", hook.trigger, hook.action.text()));
        Ok(Some(Self { path, content, with_comments, new_hooks: new_hooks.collect() })
            .filter(|import| !import.new_hooks.is_empty()))
    }

    /// Writes the file.
    pub fn perform(&self) -> Result<()> {
        if let Some(text) = &self.with_comments {
            let copy = self.path.with_file_name(EARLIER_FILE);
            store::replace_private(&copy, text.as_bytes())
                .map_err(|error| Error::io("write", &copy, error))?;
        }
        let text = format!("{:#}\n", self.content.to_json());
        store::create_private_dir(self.path.parent().unwrap_or(&self.path))
            .and_then(|()| store::replace(&self.path, text.as_bytes()))
            .map_err(|error| Error::io("write", &self.path, error))
    }
}
