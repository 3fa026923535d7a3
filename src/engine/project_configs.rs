//! Reading a repository's own configs, and applying those that are trusted.
//!
//! The root has one, and so may any subfolder. Those on the way to the starting folder apply whole.
//! Any other that is trusted gives only its skills and rule files, as in Claude Code.

use std::path::Path;

use crate::{
    config::{Config, ConfigSource, ProjectConfig, ProjectPlace},
    error::Result,
    trust::TrustedVersions,
    workspace::Workspace,
};

/// The configs on the way to the starting folder that are not trusted, or the errors from reading them.
pub type UntrustedConfigs = Vec<Result<ProjectConfig>>;

/// Reads the config of the root, and then that of each subfolder down to the starting folder.
pub fn read_on_the_way(workspace: &Workspace, user: &Config) -> Vec<Result<ProjectConfig>> {
    read_each(workspace, user, subfolders_on_the_way(workspace))
}

/// Searches the workspace for the other subfolders that have skills or rule files, and reads their configs.
pub fn read_off_the_way(workspace: &Workspace, source: ConfigSource) -> Vec<ProjectConfig> {
    let mut folders = workspace.subfolders_with_a_config();
    folders.retain(|folder| ProjectConfig::has_skills_or_rules(folder));
    let Ok(user) = Config::load(source, workspace.root()) else { return Vec::new() };
    let mut subfolders = subfolders_on_the_way(workspace);
    let on_the_way = subfolders.len();
    subfolders
        .extend(folders.iter().filter_map(|folder| folder.strip_prefix(workspace.root()).ok()));
    let projects = read_each(workspace, &user, subfolders).into_iter().skip(on_the_way).flatten();
    projects.filter(|project| !project.files.is_empty()).collect()
}

/// Adds what is `trusted` of the repository's configs to the user's `config`, and returns the rest.
pub fn apply_trusted(
    config: &mut Config,
    workspace: &Workspace,
    trusted: &TrustedVersions,
) -> UntrustedConfigs {
    let on_the_way = subfolders_on_the_way(workspace);
    let mut subfolders = on_the_way.clone();
    subfolders.extend(trusted.subfolders().filter(|subfolder| !on_the_way.contains(subfolder)));
    let mut untrusted = Vec::new();
    let read = read_each(workspace, config, subfolders.clone());
    for (subfolder, project) in subfolders.into_iter().zip(read) {
        let place = place_of(workspace, subfolder);
        let is_on_the_way = place.is_on_the_way;
        let (project, error) = match project {
            Ok(project) => (Some(project), None),
            // A slip in `.mcp.json` must not switch off the guards that other files have.
            Err(error) => {
                (ProjectConfig::read_files_of_other_agents(place, config).ok(), Some(error))
            }
        };
        let left = project.and_then(|project| {
            let project = if is_on_the_way { project } else { project.set_aside(config) };
            project.apply_if_trusted(config, trusted.of(subfolder))
        });
        if left.is_none() && error.is_none() {
            config.subfolders_in_use.push(place.folder());
        }
        if is_on_the_way {
            untrusted.extend(error.map(Err).or(left.map(Ok)));
        }
    }
    untrusted
}

/// Returns the starting folder and those above it as paths from the root, which comes first.
fn subfolders_on_the_way(workspace: &Workspace) -> Vec<&Path> {
    let folders = workspace.folders_on_the_way();
    folders.filter_map(|folder| folder.strip_prefix(workspace.root()).ok()).collect()
}

/// Each is read against the `user`'s config alone, so that its digests do not depend on the others.
fn read_each(
    workspace: &Workspace,
    user: &Config,
    subfolders: Vec<&Path>,
) -> Vec<Result<ProjectConfig>> {
    let mut projects: Vec<Result<ProjectConfig>> = Vec::new();
    for subfolder in subfolders {
        let earlier = Vec::from_iter(projects.iter().flatten());
        projects.push(ProjectConfig::read(place_of(workspace, subfolder), user, &earlier));
    }
    projects
}

fn place_of<'a>(workspace: &'a Workspace, subfolder: &'a Path) -> ProjectPlace<'a> {
    let root = workspace.root();
    ProjectPlace {
        root,
        subfolder,
        is_on_the_way: workspace.start().starts_with(root.join(subfolder)),
    }
}
