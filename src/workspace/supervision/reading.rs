//! Deciding what one sandboxed command may read. A blocked read fails with an error, and the file
//! is never made to seem absent.

use std::{
    collections::HashSet,
    ffi::OsString,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use crate::{
    sandbox::{FileToRead, PathCategory, RedactedCopy, SettingsCopy, path_within},
    sync::Locked,
    text::mask,
    types::{Access, PathPattern},
    workspace::{
        Checkpoints, CommandRights, SandboxRefusal, Workspace, denied_objects::DeniedObjects,
        denied_to_commands::DeniedToCommands, git_files::UserGitConfig, read::open_regular,
        secret_links::DOTENV_NAME, secrets::has_secret_name, zones::Region,
    },
};

/// A folder that contains one of these is the top of a project.
const PROJECT_MARKERS: [&str; 6] =
    [".git", "Cargo.toml", "go.mod", "package.json", "pom.xml", "pyproject.toml"];
const MAX_MASKED_BYTES: u64 = 16 << 20;

/// What happens when a command tries to read a file or list a folder.
pub enum ReadVerdict {
    Allowed,
    /// The command gets a copy. If anything is missing from the copy, the refusal says why.
    Replaced(RedactedCopy, Option<SandboxRefusal>),
    Refused(SandboxRefusal),
    /// It is refused as a matter of course, so nobody is told.
    Hidden,
    /// The user must approve reading this file or folder, which is or contains the path.
    NeedsApproval(PathBuf),
}

/// What one command may read, including what the user has approved while it runs.
pub struct ReadingRights {
    checkpoints: Arc<Checkpoints>,
    denied: DeniedToCommands,
    saved_output: Option<PathBuf>,
    lent: Vec<PathBuf>,
    readable_globs: Vec<PathPattern>,
    granted: Mutex<Vec<PathBuf>>,
    user_git: Arc<UserGitConfig>,
    denied_objects: OnceLock<DeniedObjects>,
    may_change_git: bool,
    hidden: Vec<PathBuf>,
    links: Mutex<SecretLinks>,
    /// The secret files that the command was allowed to read, whose values are already masked.
    revealed: Mutex<HashSet<PathBuf>>,
}

/// The folders in which the command has read files, and the targets of the links with a secret name
/// in them.
#[derive(Default)]
struct SecretLinks {
    folders: foldhash::HashSet<OsString>,
    files: Vec<PathBuf>,
}

impl ReadingRights {
    /// Creates the reading rights for a command that is about to start.
    pub fn new(checkpoints: Arc<Checkpoints>, rights: &CommandRights) -> Self {
        checkpoints.workspace().forget_secret_link_search();
        Self {
            user_git: checkpoints.workspace().user_git_config(),
            checkpoints,
            denied: DeniedToCommands::new(&rights.rules.unreadable),
            lent: rights.lent.clone(),
            readable_globs: rights.rules.readable_globs.clone(),
            saved_output: rights.saved_output.clone(),
            granted: Mutex::new(rights.rules.readable.clone()),
            denied_objects: OnceLock::new(),
            may_change_git: rights.access >= Access::Git,
            hidden: rights.hidden.clone(),
            links: Mutex::default(),
            revealed: Mutex::default(),
        }
    }

    /// Lets the command read a file or folder that the user has approved.
    pub fn grant(&self, path: PathBuf) {
        self.granted.locked().push(path);
    }

    /// Decides whether the command may read a file or list a folder.
    pub fn judge(&self, file: &FileToRead<'_>) -> ReadVerdict {
        let path = file.path;
        let region = self.checkpoints.workspace().region(path);
        let is_saved_output =
            region == Region::Weir && path.parent() == self.saved_output.as_deref();
        let is_lent = self.lent.iter().any(|lent| path_within(path, lent).is_some());
        if region == Region::Weir && !is_saved_output && !is_lent {
            return ReadVerdict::Refused(SandboxRefusal::WeirFiles);
        }
        if self.checkpoints.workspace().is_in_original(path) {
            return ReadVerdict::Refused(SandboxRefusal::OriginalOfTask);
        }
        if self.denied.contains(path) {
            return ReadVerdict::Refused(SandboxRefusal::Denied);
        }
        if self.hidden.iter().any(|folder| path_within(path, folder).is_some()) {
            return ReadVerdict::Hidden;
        }
        if is_saved_output {
            return ReadVerdict::Allowed;
        }
        if is_lent {
            return self.allow_unless_secret(Region::Granted, file);
        }
        if !file.is_folder()
            && let Some(verdict) = self.judge_git_object(path)
        {
            return verdict;
        }
        if let Region::Machine(category) = region {
            return self.judge_outside(category, file);
        }
        self.allow_unless_secret(region, file)
    }

    /// Decides on a git object or pack. Returns `None` if it contains no version of a denied file.
    fn judge_git_object(&self, path: &Path) -> Option<ReadVerdict> {
        let is_in_objects =
            || path.as_os_str().as_encoded_bytes().windows(9).any(|part| part == b"/objects/");
        if self.denied.is_empty() || !is_in_objects() {
            return None;
        }
        let workspace = self.checkpoints.workspace();
        let objects =
            self.denied_objects.get_or_init(|| DeniedObjects::find(workspace, &self.denied));
        objects.judge(workspace, path)
    }

    /// Whether `path` is the index of a pack with denied objects. It shows where those objects are,
    /// so no command may change it.
    pub fn is_censored_pack_index(&self, path: &Path) -> bool {
        if !path.as_os_str().as_encoded_bytes().ends_with(b".idx") {
            return false;
        }
        let pack = path.with_extension("pack");
        pack.is_file() && path.is_file() && self.judge_git_object(&pack).is_some()
    }

    fn judge_outside(&self, category: PathCategory, file: &FileToRead<'_>) -> ReadVerdict {
        let workspace = self.checkpoints.workspace();
        let path = file.path;
        let is_git_config = self.user_git.configs.iter().any(|config| config == path);
        if (is_git_config || category == PathCategory::Settings) && !file.is_folder() {
            if self.reveal_if_granted(file) {
                return ReadVerdict::Allowed;
            }
            // If the file is linked from the user's dotfiles, its real name may not show its
            // format.
            let usual_name = workspace.layout().usual_name_of(path);
            return match workspace.settings_copies.get(usual_name, is_git_config) {
                Some(SettingsCopy { text, is_redacted: has_lost_something, .. }) => {
                    ReadVerdict::Replaced(
                        RedactedCopy::Text(text),
                        has_lost_something.then_some(SandboxRefusal::WithoutCredentials),
                    )
                }
                None => ReadVerdict::Refused(SandboxRefusal::Secret),
            };
        }
        let contains_path = |place: &PathBuf| path_within(path, place).is_some();
        let as_software = Region::Machine(PathCategory::Software);
        match category {
            PathCategory::Credentials | PathCategory::Unknown
                if self.user_git.referenced.iter().any(contains_path) =>
            {
                self.allow_unless_secret(as_software, file)
            }
            PathCategory::Credentials if self.reveal_if_granted(file) => ReadVerdict::Allowed,
            PathCategory::Credentials => ReadVerdict::Refused(SandboxRefusal::Secret),
            PathCategory::Unknown
                if self.granted.locked().iter().any(contains_path)
                    || self.readable_globs.iter().any(|glob| glob.matches(path)) =>
            {
                self.allow_unless_secret(Region::Granted, file)
            }
            PathCategory::Unknown if workspace.layout().register_toolchain(path) => {
                self.allow_unless_secret(as_software, file)
            }
            PathCategory::Unknown if file.is_folder() => self.judge_unknown_folder(path),
            PathCategory::Unknown if has_secret_name(path.file_name().unwrap_or_default()) => {
                self.refuse_unless_granted(file)
            }
            PathCategory::Unknown => {
                ReadVerdict::NeedsApproval(approval_scope(workspace, path, false))
            }
            _ => self.allow_unless_secret(Region::Machine(category), file),
        }
    }

    /// Decides on listing a folder outside the workspace. Tools list each folder above a project,
    /// and approving one of those would expose all of the user's files, so weir never asks about
    /// them.
    fn judge_unknown_folder(&self, path: &Path) -> ReadVerdict {
        let workspace = self.checkpoints.workspace();
        let home = workspace.layout().home();
        if path.parent().is_none() || path == Path::new("/home") {
            ReadVerdict::Allowed
        } else if home.is_shared_by_programs(path) || workspace.original_root().starts_with(path) {
            ReadVerdict::Refused(SandboxRefusal::BroadListing)
        } else {
            ReadVerdict::NeedsApproval(approval_scope(workspace, path, true))
        }
    }

    fn allow_unless_secret(&self, region: Region, file: &FileToRead<'_>) -> ReadVerdict {
        if file.is_folder() {
            return ReadVerdict::Allowed;
        }
        let workspace = self.checkpoints.workspace();
        if let Some(copy) = workspace.git_config_without_credentials(file.path)
            && !self.reveal_if_granted(file)
        {
            // git rewrites its config from what it has read, so a command that may do that needs
            // the real file.
            if !self.may_change_git {
                let text = RedactedCopy::Text(copy.text);
                return ReadVerdict::Replaced(text, Some(SandboxRefusal::WithoutCredentials));
            }
            for value in copy.credentials {
                mask::remember("git-config", &value);
            }
        }
        let is_behind_link =
            !matches!(region, Region::Machine(_)) && self.is_behind_secret_link(file.path);
        let as_linked = FileToRead { requested_name: Some(DOTENV_NAME.as_ref()), ..*file };
        let judged = if is_behind_link { &as_linked } else { file };
        if !workspace.is_secret(region, judged)
            || self.checkpoints.is_secret_only_through_agent(region, judged)
        {
            return ReadVerdict::Allowed;
        }
        self.refuse_unless_granted(file)
    }

    fn is_behind_secret_link(&self, path: &Path) -> bool {
        self.find_secret_links_near(path);
        self.links.locked().files.iter().any(|file| file == path)
    }

    /// Remembers the secret links at and around `path` before it is removed or replaced. Such a
    /// link may be the only sign that a file is secret.
    pub fn remember_secret_links(&self, path: &Path) {
        self.find_secret_links_near(path);
        let file = self.checkpoints.workspace().secret_link_target(path);
        self.links.locked().files.extend(file);
    }

    fn find_secret_links_near(&self, path: &Path) {
        let workspace = self.checkpoints.workspace();
        let mut links = self.links.locked();
        for folder in [workspace.root(), workspace.start(), path.parent().unwrap_or(path)] {
            if !links.folders.contains(folder.as_os_str()) {
                links.folders.insert(folder.into());
                links.files.extend(workspace.secret_link_targets_in(folder));
            }
        }
    }

    fn refuse_unless_granted(&self, file: &FileToRead<'_>) -> ReadVerdict {
        if self.reveal_if_granted(file) {
            ReadVerdict::Allowed
        } else {
            ReadVerdict::Refused(SandboxRefusal::Secret)
        }
    }

    /// Returns whether the user has granted this exact file, or the credential store that contains
    /// it. If so, it masks the file's values from now on.
    fn reveal_if_granted(&self, file: &FileToRead<'_>) -> bool {
        let layout = self.checkpoints.workspace().layout();
        let path = file.path;
        let is_granted_by = |granted: &PathBuf| {
            granted == path
                || path.starts_with(granted)
                    && layout.category_of(granted) == PathCategory::Credentials
        };
        let is_revealed = self.granted.locked().iter().any(is_granted_by);
        if is_revealed && !file.is_folder() && self.revealed.locked().insert(path.into()) {
            mask_values_in(path);
        }
        is_revealed
    }
}

/// Masks the values in a secret file from now on, because commands may read it.
pub fn mask_values_in(path: &Path) {
    let mut content = Vec::new();
    if let Ok(file) = open_regular(path) {
        drop(file.take(MAX_MASKED_BYTES).read_to_end(&mut content));
    }
    mask::remember_file(&path.file_name().unwrap_or_default().to_string_lossy(), &content);
}

/// Returns the narrowest useful thing to ask approval for: the project that contains `path`, or
/// else its folder, or else only `path` itself.
pub fn approval_scope(workspace: &Workspace, path: &Path, is_folder: bool) -> PathBuf {
    let home = workspace.layout().home();
    let is_narrow = |folder: &&Path| {
        !home.is_shared_by_programs(folder) && !workspace.original_root().starts_with(folder)
    };
    let mut folders =
        path.ancestors().skip(usize::from(!is_folder)).take_while(is_narrow).peekable();
    let nearest = folders.peek().copied();
    let project =
        folders.find(|folder| PROJECT_MARKERS.iter().any(|sign| folder.join(sign).exists()));
    project.or(nearest).unwrap_or(path).into()
}
