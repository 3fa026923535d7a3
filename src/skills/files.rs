//! Finding the skills and commands in a folder.

use std::{
    collections::VecDeque,
    fs,
    path::{Path, PathBuf},
};

use super::{
    NAME_PUNCTUATION, Skill, SkillLocation, Skills, number_arguments_from_zero,
    workflows::workflow_from,
};
use crate::{
    error::{Error, Result},
    store,
};

const MAX_PER_FOLDER: usize = 1000;
/// How deep commands and skills may be in subfolders.
const MAX_DEPTH: usize = 4;

impl Skills {
    /// Reads the skills in `folder`: each subfolder, or each file if the folder is named `commands`,
    /// `prompts` or `workflows`. A skill that is invalid, or that links to somewhere outside `within`, is skipped
    /// with a warning.
    pub fn read_folder(
        &self,
        folder: &Path,
        within: &Path,
        warnings: &mut Vec<String>,
    ) -> Vec<Skill> {
        if folder.ends_with("commands") || folder.ends_with("prompts") {
            return self.read_commands(folder, within, warnings);
        }
        if folder.ends_with("workflows") {
            let files = find_files(folder, &["js"], within, warnings);
            return self.read_each(&files, within, warnings, workflow_from);
        }
        let files = skill_files(folder, warnings);
        self.read_each(&files, within, warnings, |text, file| skill_from(text, file, within))
    }

    /// Reads the commands under `path`, which may also be the file of a single one.
    pub fn read_commands(
        &self,
        path: &Path,
        within: &Path,
        warnings: &mut Vec<String>,
    ) -> Vec<Skill> {
        let files = find_files(path, &["md"], within, warnings);
        let folder = path.parent().filter(|_| files == [path]).unwrap_or(path);
        self.read_each(&files, within, warnings, |text, file| command_from(text, file, folder))
    }

    /// Reads the one skill whose own folder this is, or else the skills in it.
    pub fn read_one_or_more(
        &self,
        folder: &Path,
        within: &Path,
        warnings: &mut Vec<String>,
    ) -> Vec<Skill> {
        let file = folder.join("SKILL.md");
        if !file.is_file() {
            return self.read_folder(folder, within, warnings);
        }
        self.read_each(&[file], within, warnings, |text, file| skill_from(text, file, within))
    }

    fn read_each(
        &self,
        files: &[PathBuf],
        within: &Path,
        warnings: &mut Vec<String>,
        parse: impl Fn(&str, &Path) -> Result<Skill>,
    ) -> Vec<Skill> {
        let mut skills = Vec::new();
        for file in files {
            let parsed = read_within(file, within).and_then(|text| parse(&text, file));
            match parsed.and_then(|skill| skill.validate(self.max_bytes)) {
                Ok(skill) => skills.push(skill),
                Err(problem) => warnings.push(format!("{} is skipped: {problem}", file.display())),
            }
        }
        skills
    }
}

/// Returns the `SKILL.md` of each subfolder, up to a limit, the shallowest first. A folder without
/// one may be a group of skills.
fn skill_files(folder: &Path, warnings: &mut Vec<String>) -> Vec<PathBuf> {
    let mut files = Vec::new();
    let mut groups = VecDeque::from([(folder.to_owned(), 0)]);
    while let Some((group, depth)) = groups.pop_front()
        && files.len() <= MAX_PER_FOLDER
    {
        for entry in entries(&group) {
            // A link further down could lead in a circle.
            let may_be_group = depth < MAX_DEPTH && (depth == 0 || !entry.is_symlink());
            if entry.join("SKILL.md").is_file() {
                files.push(entry.join("SKILL.md"));
            } else if entry.is_symlink() && !entry.exists() {
                warnings.push(format!("{} is skipped: it is a link to nothing", entry.display()));
            } else if !entry.is_dir() || is_hidden(&entry) || entry.ends_with("node_modules") {
                continue;
            } else if may_be_group {
                groups.push_back((entry, depth + 1));
            } else {
                warnings.push(too_deep(&entry));
            }
        }
    }
    keep_the_first(&mut files, folder, warnings);
    files
}

/// Returns the names of the Markdown files that lie directly in a folder of skills, where they are
/// no skills.
pub fn files_outside_skills(folder: &Path) -> Vec<String> {
    let files = entries(folder);
    let names = files.iter().filter_map(|file| file.file_name()?.to_str());
    let is_stray = |name: &&str| name.ends_with(".md") && !name.eq_ignore_ascii_case("README.md");
    names.filter(is_stray).map(String::from).collect()
}

/// Keeps the first skill of each name, and warns about any other that is not a copy of it.
pub fn without_repeated_names(skills: Vec<Skill>, warnings: &mut Vec<String>) -> Vec<Skill> {
    let mut kept: Vec<Skill> = Vec::new();
    for skill in skills {
        match kept.iter().find(|first| first.name == skill.name) {
            None => kept.push(skill),
            Some(first) if first.body == skill.body && first.hooks == skill.hooks => {}
            Some(first) => {
                let [first, file] = [first, &skill].map(|one| one.file().unwrap_or_default());
                let (first, file) = (first.display(), file.display());
                warnings.push(format!("{file} is skipped: {first} has the same name"));
            }
        }
    }
    kept
}

fn too_deep(folder: &Path) -> String {
    format!("{} is skipped: it is too deep, or a link in a subfolder", folder.display())
}

fn is_hidden(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

/// Returns the paths in `folder`, sorted. One that cannot be read has none.
pub fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut entries = Vec::from_iter(
        fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()),
    );
    entries.sort();
    entries
}

/// Returns the files under `folder` that have one of these `extensions`, up to a limit. If it is itself
/// a file, returns that.
pub fn find_files(
    folder: &Path,
    extensions: &[&str],
    within: &Path,
    warnings: &mut Vec<String>,
) -> Vec<PathBuf> {
    if folder.is_file() {
        return vec![folder.into()];
    }
    let mut files = Vec::new();
    add_files(folder, extensions, within, 0, &mut files, warnings);
    keep_the_first(&mut files, folder, warnings);
    files
}

fn keep_the_first(files: &mut Vec<PathBuf>, folder: &Path, warnings: &mut Vec<String>) {
    if files.len() > MAX_PER_FOLDER {
        files.truncate(MAX_PER_FOLDER);
        warnings.push(format!(
            "only the first {MAX_PER_FOLDER} entries of {} are used",
            folder.display()
        ));
    }
}

/// Adds the files under `folder` to `files`. It stops once there are more than can be used.
fn add_files(
    folder: &Path,
    extensions: &[&str],
    within: &Path,
    depth: usize,
    files: &mut Vec<PathBuf>,
    warnings: &mut Vec<String>,
) {
    let (folders, others): (Vec<_>, Vec<_>) =
        entries(folder).into_iter().filter(|path| !is_hidden(path)).partition(|path| path.is_dir());
    files.extend(others.into_iter().filter(|file| {
        file.extension()
            .is_some_and(|own| extensions.iter().any(|wanted| own.eq_ignore_ascii_case(wanted)))
            && file.is_file()
    }));
    for inner in folders {
        if let Err(problem) = resolve(&inner, within) {
            warnings.push(format!("{} is skipped: {problem}", inner.display()));
        } else if depth == MAX_DEPTH || depth > 0 && inner.is_symlink() {
            warnings.push(too_deep(&inner));
        } else if files.len() <= MAX_PER_FOLDER {
            add_files(&inner, extensions, within, depth + 1, files, warnings);
        }
    }
}

/// Reads a command, which only the user can load. One in `git/pr.md` is named `git:pr`.
fn command_from(text: &str, file: &Path, folder: &Path) -> Result<Skill> {
    let path = file.strip_prefix(folder).unwrap_or(file).with_extension("");
    let name = name_from(&path.to_string_lossy().replace('/', ":"));
    let text =
        if folder.ends_with("prompts") { number_arguments_from_zero(text) } else { text.into() };
    let skill = Skill::new(&name, "", &text, SkillLocation::File(file.into())).parse_header()?;
    Ok(Skill { name, is_for_model: false, ..skill })
}

/// Reads a skill. Its header's `name` may be a title, and then its folder gives the name.
fn skill_from(text: &str, file: &Path, within: &Path) -> Result<Skill> {
    let folder = file.parent().unwrap_or(file);
    let name = name_from(&folder.file_name().unwrap_or_default().to_string_lossy());
    let skill = Skill::new(&name, "", text, SkillLocation::Folder(resolve(folder, within)?))
        .parse_header()?;
    Ok(if skill.has_valid_name() { skill } else { Skill { name, ..skill } })
}

/// Returns a file's name with a dash for each character that a skill's name cannot have.
pub fn name_from(file_name: &str) -> String {
    file_name.replace(|c: char| !c.is_alphanumeric() && !NAME_PUNCTUATION.contains(c), "-")
}

/// Reads a file, unless it is a link to somewhere outside `within`.
pub fn read_within(file: &Path, within: &Path) -> Result<String> {
    Ok(store::read_text(&resolve(file, within)?)?.unwrap_or_default())
}

fn resolve(path: &Path, within: &Path) -> Result<PathBuf> {
    let real =
        if store::is_free_of_links(path) { Some(path.into()) } else { path.canonicalize().ok() };
    let real = real.filter(|real| real.starts_with(within));
    real.ok_or_else(|| Error::usage("it is a link that leads out of the workspace"))
}
