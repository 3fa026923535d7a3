//! Finding the plugins that Claude Code has installed, and where each keeps its parts.

use std::path::{Path, PathBuf};

use super::{PersonalFolders, hooks::one_or_more, read_settings};
use crate::{
    error::{Error, Result},
    yaml::Node,
};

/// The key of Claude Code's settings that switches plugins on and off.
pub const PLUGINS_KEY: &str = "enabledPlugins";

/// Returns each plugin that `files` of settings leave switched on, as `NAME@MARKETPLACE`. A later
/// file overrides an earlier one.
pub fn enabled_plugins<'a>(files: impl IntoIterator<Item = &'a Node>) -> Vec<String> {
    let mut enabled: Vec<String> = Vec::new();
    for section in files.into_iter().filter_map(|settings| settings.get(&[PLUGINS_KEY])) {
        for (id, is_on) in section.entries() {
            enabled.retain(|earlier| earlier != id);
            if is_on.text() != Some("false") {
                enabled.push(id.clone());
            }
        }
    }
    enabled
}

/// A plugin in Claude Code's own folder. weir installs none, and reads them where they are.
pub struct InstalledPlugin {
    pub name: String,
    pub folder: PathBuf,
    manifest: Node,
    /// Its entry in its marketplace, which can add to the manifest or take its place.
    listing: Node,
}

impl InstalledPlugin {
    /// Finds the plugin `NAME@MARKETPLACE`, in the version that `project` has if there are several.
    /// Returns `None` if it is not installed.
    pub fn find(id: &str, project: &Path) -> Result<Option<Self>> {
        let Some(personal) = PersonalFolders::locate() else { return Ok(None) };
        let read = |file: PathBuf| Ok::<_, Error>(read_settings(&file)?.unwrap_or(Node::Null));
        let installed = read(personal.claude.join("plugins/installed_plugins.json"))?;
        let versions = installed.get(&["plugins", id]).map(one_or_more).unwrap_or_default();
        let rank = |version: &&Node| match version.get(&["projectPath"]).and_then(Node::text) {
            Some(folder) if Path::new(folder) == project => 0,
            None => 1,
            Some(_) => 2,
        };
        let version = versions.iter().min_by_key(rank);
        let path = version.and_then(|version| version.get(&["installPath"])?.text());
        let Some(folder) = path.and_then(|path| Path::new(path).canonicalize().ok()) else {
            return Ok(None);
        };

        let (name, marketplace) = id.split_once('@').unwrap_or((id, ""));
        let marketplaces = read(personal.claude.join("plugins/known_marketplaces.json"))?;
        let location = marketplaces.get(&[marketplace, "installLocation"]).and_then(Node::text);
        let mut listing = Node::Null;
        if let Some(location) = location {
            let catalog = read(Path::new(location).join(".claude-plugin/marketplace.json"))?;
            let mut entries = catalog.get(&["plugins"]).into_iter().flat_map(Node::items);
            let own = entries.find(|entry| entry.get(&["name"]) == Some(&name.into()));
            listing = own.cloned().unwrap_or(Node::Null);
        }
        let manifest = read(folder.join(".claude-plugin/plugin.json"))?;
        Ok(Some(Self { name: name.into(), folder, manifest, listing }))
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
        self.declared(key).next().is_some() || self.folder.join(usual_path).exists()
    }

    fn declared(&self, key: &str) -> impl Iterator<Item = &Node> {
        let values = [&self.manifest, &self.listing].map(|file| file.get(&[key]));
        values.into_iter().flatten().flat_map(one_or_more)
    }
}
