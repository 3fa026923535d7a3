//! What one confined command may read. What it may not is refused, and never made to seem absent.

use std::{
    collections::HashSet,
    ffi::OsString,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock},
};

use crate::{
    sandbox::{Replacement, SettingsCopy, Sort, Sought, path_within},
    sync::Locked,
    text::mask,
    types::Access,
    workspace::{
        Checkpoints, Refusal, Terms, Workspace, denied_objects::DeniedObjects, git_files::UsersGit,
        read::open_regular, secret_links::NAME_OF_LINK, secrets::has_secret_name, zones::Region,
    },
};

/// One of these at the top of a folder shows that the folder is one project.
const SIGNS_OF_A_PROJECT: [&str; 6] =
    [".git", "Cargo.toml", "go.mod", "package.json", "pom.xml", "pyproject.toml"];
const LARGEST_FILE_OF_VALUES: u64 = 16 << 20;

pub enum Verdict {
    Shown,
    /// With why the command is not given the file itself, if anything is missing from the copy.
    Replaced(Replacement, Option<Refusal>),
    Refused(Refusal),
    /// The user could allow it, for this file or folder.
    Question(PathBuf),
}

pub struct ReadingRights {
    checkpoints: Arc<Checkpoints>,
    denied: Vec<PathBuf>,
    granted: Mutex<Vec<PathBuf>>,
    users_git: Arc<UsersGit>,
    denied_objects: OnceLock<DeniedObjects>,
    may_change_git: bool,
    links: Mutex<SecretLinks>,
    revealed: Mutex<HashSet<PathBuf>>,
}

/// What the links with a secret name lead to, in the folders that the command has read files in.
#[derive(Default)]
struct SecretLinks {
    folders: foldhash::HashSet<OsString>,
    files: Vec<PathBuf>,
}

impl ReadingRights {
    pub fn new(checkpoints: Arc<Checkpoints>, terms: &Terms) -> Self {
        checkpoints.workspace().forget_search_for_secret_links();
        Self {
            users_git: checkpoints.workspace().users_git(),
            checkpoints,
            denied: terms.rules.unreadable.clone(),
            granted: Mutex::new(terms.rules.named.clone()),
            denied_objects: OnceLock::new(),
            may_change_git: terms.access >= Access::Git,
            links: Mutex::default(),
            revealed: Mutex::default(),
        }
    }

    pub fn grant(&self, path: PathBuf) {
        self.granted.locked().push(path);
    }

    pub fn judge(&self, sought: &Sought<'_>) -> Verdict {
        let (workspace, path) = (self.checkpoints.workspace(), sought.path);
        let region = workspace.region(path);
        if region == Region::Own {
            return Verdict::Refused(Refusal::Own);
        }
        if self.denied.iter().any(|denied| path_within(path, denied).is_some()) {
            return Verdict::Refused(Refusal::Denied);
        }
        if !sought.is_folder()
            && let Some(verdict) = self.judge_git_object(path)
        {
            return verdict;
        }
        if let Region::Machine(sort) = region {
            return self.judge_outside(sort, sought);
        }
        self.unless_secret(region, sought)
    }

    /// There is no verdict on a file that holds no version of a denied one.
    fn judge_git_object(&self, path: &Path) -> Option<Verdict> {
        if self.denied.is_empty() {
            return None;
        }
        let workspace = self.checkpoints.workspace();
        let objects =
            self.denied_objects.get_or_init(|| DeniedObjects::find(workspace, &self.denied));
        objects.judge(workspace, path)
    }

    /// A pack's index is what shows where the denied objects are in it, so no command may change that.
    pub fn is_index_of_a_censored_pack(&self, path: &Path) -> bool {
        let pack = path
            .as_os_str()
            .as_encoded_bytes()
            .ends_with(b".idx")
            .then(|| path.with_extension("pack"));
        pack.is_some_and(|pack| {
            pack.is_file() && path.is_file() && self.judge_git_object(&pack).is_some()
        })
    }

    fn judge_outside(&self, sort: Sort, sought: &Sought<'_>) -> Verdict {
        let (workspace, path) = (self.checkpoints.workspace(), sought.path);
        let is_git_config = self.users_git.configs.iter().any(|config| config == path);
        if (is_git_config || sort == Sort::Settings) && !sought.is_folder() {
            if self.reveals(sought) {
                return Verdict::Shown;
            }
            // A link from the user's dotfiles may give the file another name than the one that tells its form.
            let usual_name = workspace.surface().usual_name_of(path);
            return match workspace.copies_of_settings.of(usual_name, is_git_config) {
                Some(SettingsCopy { text, has_lost_something, .. }) => Verdict::Replaced(
                    Replacement::Text(text),
                    has_lost_something.then_some(Refusal::LessCredentials),
                ),
                None => Verdict::Refused(Refusal::Secret),
            };
        }
        let holds_it = |place: &PathBuf| path_within(path, place).is_some();
        let as_software = Region::Machine(Sort::Software);
        match sort {
            Sort::Credentials | Sort::Unknown if self.users_git.named.iter().any(holds_it) => {
                self.unless_secret(as_software, sought)
            }
            Sort::Credentials if self.reveals(sought) => Verdict::Shown,
            Sort::Credentials => Verdict::Refused(Refusal::Secret),
            Sort::Unknown if self.granted.locked().iter().any(holds_it) => {
                self.unless_secret(Region::Given, sought)
            }
            Sort::Unknown if workspace.surface().recognise(path) => {
                self.unless_secret(as_software, sought)
            }
            Sort::Unknown if sought.is_folder() => self.judge_unknown_folder(path),
            Sort::Unknown if has_secret_name(path.file_name().unwrap_or_default()) => {
                self.refuse_unless_revealed(sought)
            }
            Sort::Unknown => Verdict::Question(subject_of_question(workspace, path, false)),
            _ => self.unless_secret(Region::Machine(sort), sought),
        }
    }

    /// Tools list each folder above a project. A yes to one of those would be a yes to all that the user has.
    fn judge_unknown_folder(&self, path: &Path) -> Verdict {
        let workspace = self.checkpoints.workspace();
        let home = workspace.surface().home();
        if path.parent().is_none() || path == Path::new("/home") {
            Verdict::Shown
        } else if home.is_shared_by_programs(path) || workspace.root().starts_with(path) {
            Verdict::Refused(Refusal::Listing)
        } else {
            Verdict::Question(subject_of_question(workspace, path, true))
        }
    }

    fn unless_secret(&self, region: Region, sought: &Sought<'_>) -> Verdict {
        if sought.is_folder() {
            return Verdict::Shown;
        }
        let workspace = self.checkpoints.workspace();
        if let Some(copy) = workspace.git_config_without_credentials(sought.path)
            && !self.reveals(sought)
        {
            // git writes its config anew from what it has read, so one that may do that needs the real one.
            if !self.may_change_git {
                return Verdict::Replaced(
                    Replacement::Text(copy.text),
                    Some(Refusal::LessCredentials),
                );
            }
            for value in copy.credentials {
                mask::remember("git-config", &value);
            }
        }
        let is_behind_link =
            !matches!(region, Region::Machine(_)) && self.is_behind_secret_link(sought.path);
        let as_linked = Sought { name_as_asked: Some(NAME_OF_LINK.as_ref()), ..*sought };
        let judged = if is_behind_link { &as_linked } else { sought };
        if !workspace.is_secret(region, judged)
            || self.checkpoints.is_secret_only_by_own_doing(region, judged)
        {
            return Verdict::Shown;
        }
        self.refuse_unless_revealed(sought)
    }

    fn is_behind_secret_link(&self, path: &Path) -> bool {
        self.look_for_secret_links_around(path);
        self.links.locked().files.iter().any(|file| file == path)
    }

    /// `path` is about to go, and may be a link that is all that shows a file to be secret.
    pub fn note_secret_links_before_a_change(&self, path: &Path) {
        self.look_for_secret_links_around(path);
        let file = self.checkpoints.workspace().file_behind_secret_link(path);
        self.links.locked().files.extend(file);
    }

    fn look_for_secret_links_around(&self, path: &Path) {
        let workspace = self.checkpoints.workspace();
        let mut links = self.links.locked();
        for folder in [workspace.root(), workspace.start(), path.parent().unwrap_or(path)] {
            if !links.folders.contains(folder.as_os_str()) {
                links.folders.insert(folder.into());
                links.files.extend(workspace.files_behind_secret_links_in(folder));
            }
        }
    }

    fn refuse_unless_revealed(&self, sought: &Sought<'_>) -> Verdict {
        if self.reveals(sought) { Verdict::Shown } else { Verdict::Refused(Refusal::Secret) }
    }

    /// Whether the user has named this very file, or the store of credentials that it is in. Its values are masked then.
    fn reveals(&self, sought: &Sought<'_>) -> bool {
        let (surface, path) = (self.checkpoints.workspace().surface(), sought.path);
        let names_it = |granted: &PathBuf| {
            granted == path
                || path.starts_with(granted) && surface.sort_of(granted) == Sort::Credentials
        };
        let is_revealed = self.granted.locked().iter().any(names_it);
        if is_revealed && !sought.is_folder() && self.revealed.locked().insert(path.into()) {
            mask_values_in(path);
        }
        is_revealed
    }
}

/// For a secret file that commands may read.
pub fn mask_values_in(path: &Path) {
    let mut content = Vec::new();
    if let Ok(file) = open_regular(path) {
        drop(file.take(LARGEST_FILE_OF_VALUES).read_to_end(&mut content));
    }
    mask::remember_file(&path.file_name().unwrap_or_default().to_string_lossy(), &content);
}

/// The narrowest thing that is of use to ask for: the project that holds `path`, or its folder, or else only itself.
pub fn subject_of_question(workspace: &Workspace, path: &Path, is_folder: bool) -> PathBuf {
    let home = workspace.surface().home();
    let is_narrow = |folder: &&Path| {
        !home.is_shared_by_programs(folder) && !workspace.root().starts_with(folder)
    };
    let mut folders =
        path.ancestors().skip(usize::from(!is_folder)).take_while(is_narrow).peekable();
    let nearest = folders.peek().copied();
    let project =
        folders.find(|folder| SIGNS_OF_A_PROJECT.iter().any(|sign| folder.join(sign).exists()));
    project.or(nearest).unwrap_or(path).into()
}
