//! Finding the plugins that Claude Code has installed, and where each keeps its parts.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use super::{PersonalFolders, hooks::one_or_more, plugins::PLUGIN_VARIABLE, read_settings};
use crate::{
    config::valid_server_name,
    error::{Error, Result},
    yaml::Node,
};

/// The key of Claude Code's settings that switches plugins on and off.
pub const PLUGINS_KEY: &str = "enabledPlugins";

/// Returns each plugin that `files` of settings name, as `NAME@MARKETPLACE`, and whether it is switched
/// on. A later file overrides an earlier one.
pub fn plugin_switches<'a>(files: impl IntoIterator<Item = &'a Node>) -> Vec<(String, bool)> {
    let mut switches: Vec<(String, bool)> = Vec::new();
    for section in files.into_iter().filter_map(|settings| settings.get(&[PLUGINS_KEY])) {
        for (id, is_on) in section.entries() {
            switches.retain(|(earlier, _)| earlier != id);
            switches.push((id.clone(), is_on.text() != Some("false")));
        }
    }
    switches
}

/// Returns the plugins among `switches` that are on.
pub fn enabled_plugins(switches: &[(String, bool)]) -> Vec<String> {
    switches.iter().filter(|(_, is_on)| *is_on).map(|(id, _)| id.clone()).collect()
}

/// Claude Code's records of its plugins. Each file is read once, when it is first needed.
pub struct PluginCatalog<'a> {
    project: &'a Path,
    personal: Option<PersonalFolders>,
    files: HashMap<PathBuf, Node>,
}

/// A plugin in Claude Code's own folder. weir installs none, and reads them where they are.
pub struct InstalledPlugin {
    pub name: String,
    pub folder: PathBuf,
    /// The variables by which its parts find that folder, and one for their data. What a sandboxed
    /// hook writes to the second stays in the sandbox.
    pub variables: Vec<(&'static str, PathBuf)>,
    manifest: Node,
    /// Its entry in its marketplace, which can add to the manifest or take its place.
    listing: Node,
}

impl<'a> PluginCatalog<'a> {
    /// Where a plugin is installed in several versions, the catalog gives that of `project`.
    pub fn new(project: &'a Path) -> Self {
        Self { project, personal: PersonalFolders::locate(), files: HashMap::new() }
    }

    fn read(&mut self, file: PathBuf) -> Result<&Node> {
        if !self.files.contains_key(&file) {
            self.files.insert(file.clone(), read_settings(&file)?.unwrap_or(Node::Null));
        }
        Ok(&self.files[&file])
    }

    /// Reads one of the files in which Claude Code lists what it has.
    fn read_record(&mut self, name: &str) -> Result<&Node> {
        match &self.personal {
            Some(personal) => self.read(personal.claude.join("plugins").join(name)),
            None => Ok(&Node::Null),
        }
    }

    /// Returns the folder of the plugin `NAME@MARKETPLACE`, if it is installed.
    pub fn folder_of(&mut self, id: &str) -> Result<Option<PathBuf>> {
        let project = self.project;
        let installed = self.read_record("installed_plugins.json")?;
        let versions = installed.get(&["plugins", id]).map(one_or_more).unwrap_or_default();
        let rank = |version: &&Node| match version.get(&["projectPath"]).and_then(Node::text) {
            Some(folder) if Path::new(folder) == project => 0,
            None => 1,
            Some(_) => 2,
        };
        let version = versions.iter().min_by_key(rank);
        let path = version.and_then(|version| version.get(&["installPath"])?.text());
        let find =
            |path: &Path| path.canonicalize().map_err(|error| Error::io("find", path, error));
        path.map(Path::new).map(find).transpose()
    }

    /// Returns that plugin with its manifest.
    pub fn find(&mut self, id: &str) -> Result<Option<InstalledPlugin>> {
        let Some(folder) = self.folder_of(id)? else { return Ok(None) };
        let (name, marketplace) = id.split_once('@').unwrap_or((id, ""));
        let marketplaces = self.read_record("known_marketplaces.json")?;
        let location = marketplaces.get(&[marketplace, "installLocation"]).and_then(Node::text);
        let mut listing = Node::Null;
        if let Some(location) = location.map(PathBuf::from) {
            let offered = self.read(location.join(".claude-plugin/marketplace.json"))?;
            let mut entries = offered.get(&["plugins"]).into_iter().flat_map(Node::items);
            let own = entries.find(|entry| entry.get(&["name"]).and_then(Node::text) == Some(name));
            listing = own.cloned().unwrap_or(Node::Null);
        }
        let manifest = self.read(folder.join(".claude-plugin/plugin.json"))?.clone();
        let home = self.personal.as_ref().map(|personal| personal.home.clone()).unwrap_or_default();
        let data = home.join(".local/share/claude-plugin-data").join(valid_server_name(name));
        let variables = vec![(PLUGIN_VARIABLE, folder.clone()), ("CLAUDE_PLUGIN_DATA", data)];
        Ok(Some(InstalledPlugin { name: name.into(), folder, variables, manifest, listing }))
    }
}

impl InstalledPlugin {
    /// Whether its manifest holds commands themselves, and not the paths of their files.
    pub fn has_inline_commands(&self) -> bool {
        self.declared("commands").any(|declared| declared.text().is_none())
    }

    /// Returns the files and folders that hold one `kind` of part, such as `agents`. Those that it
    /// declares take the place of the usual folder, except that a manifest adds to `skills`.
    pub fn paths_of(&self, kind: &str) -> Vec<PathBuf> {
        let mut paths = Vec::from_iter(self.declared(kind).filter_map(Node::text));
        if paths.is_empty() || kind == "skills" && self.listing.get(&[kind]).is_none() {
            paths.push(kind);
        }
        paths.into_iter().map(|path| self.folder.join(path).components().collect()).collect()
    }

    /// Returns the settings in its `usual_file`, and those that it declares under `key` or in the
    /// files named there.
    pub fn settings_of(&self, key: &str, usual_file: &str) -> Result<Vec<Node>> {
        let mut all = Vec::new();
        for declared in [&Node::from(usual_file)].into_iter().chain(self.declared(key)) {
            let settings = match declared.text() {
                Some(file) => read_settings(&self.folder.join(file))?,
                None => Some(declared.clone()),
            };
            all.extend(settings.filter(|settings| !all.contains(settings)));
        }
        Ok(all)
    }

    /// Whether it declares `key`, or has something at the `usual_path` for that.
    pub fn has(&self, key: &str, usual_path: &str) -> bool {
        self.declared(key).next().is_some()
            || !usual_path.is_empty() && self.folder.join(usual_path).exists()
    }

    fn declared(&self, key: &str) -> impl Iterator<Item = &Node> {
        let values = [&self.manifest, &self.listing].map(|file| file.get(&[key]));
        values.into_iter().flatten().flat_map(one_or_more)
    }
}
