//! Telling a secret file by its name, its mode or its content.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt},
    },
    path::Path,
    sync::LazyLock,
};

use super::{Workspace, generated::has_build_folder_name, read::open_regular, zones::Region};
use crate::{
    sandbox::{SettingsCopy, Sort, Sought, is_harmless_variable, path_within},
    text::secret,
};

const NAMES: [&str; 17] = [
    ".credentials",
    ".dev.vars",
    ".dockercfg",
    ".envrc",
    ".git-credentials",
    ".htpasswd",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    ".vault-token",
    "credentials",
    "id_dsa",
    "id_ecdsa",
    "id_ed25519",
    "id_rsa",
    "kubeconfig",
];
const ENDINGS: [&str; 12] = [
    "env",
    "jks",
    "kdbx",
    "key",
    "keystore",
    "kubeconfig",
    "p12",
    "pem",
    "pfx",
    "ppk",
    "tfstate",
    "tfvars",
];
/// These are secret with one of the endings of a file of settings, and not with those of source code.
const STEMS: [&str; 4] = [".credentials", ".secrets", "credentials", "secrets"];
const ENDINGS_OF_SETTINGS: [&str; 6] = ["ini", "json", "properties", "toml", "yaml", "yml"];
const SAMPLES: [&str; 4] = ["example", "sample", "template", "dist"];
/// Builds open these by the thousand. A token in one is masked in what the model is shown.
const ENDINGS_OF_CODE: [&str; 30] = [
    "a", "c", "cc", "cjs", "class", "cpp", "css", "d", "go", "h", "hpp", "html", "jar", "java",
    "js", "jsx", "map", "md", "mjs", "o", "py", "pyc", "pyi", "rb", "rlib", "rmeta", "rs", "so",
    "ts", "tsx",
];
/// Software comes with these, and they only look secret: Java's trusted certificates, Chromium's public keys and Go's defaults.
const PUBLIC_FILES: [&str; 3] = ["cacerts", "chromium.d/apikeys", "go.env"];
pub const READABLE_BY_OTHERS: u32 = 0o044;

/// With such a umask every file of the user's is for its owner alone, and that says nothing of any one.
static HAS_PRIVATE_UMASK: LazyLock<bool> =
    LazyLock::new(|| crate::sandbox::own_umask() & READABLE_BY_OTHERS == READABLE_BY_OTHERS);

impl Workspace {
    /// Whether a regular file holds secrets. Git's own files and those that it tracks never do.
    pub(super) fn is_secret(&self, region: Region, file: &Sought<'_>) -> bool {
        self.seems_secret(region, file)
            && (is_of_machine(region) || !self.is_in_users_git(file.path))
    }

    /// Whether a regular file's name, mode or content is that of a secret one.
    pub(super) fn seems_secret(&self, region: Region, file: &Sought<'_>) -> bool {
        let name = file.path.file_name().unwrap_or_default();
        let is_of_machine = is_of_machine(region);
        if file.size == 0 && region != Region::Machine(Sort::System) {
            return false;
        }
        if is_of_machine
            && file.mode & 0o004 != 0
            && PUBLIC_FILES.iter().any(|known| file.path.ends_with(known))
        {
            return false;
        }
        let is_named = has_secret_name(name) || file.name_as_asked.is_some_and(has_secret_name);
        let is_program = file.mode & 0o100 != 0;
        let is_looked_into =
            !(has_ending_among(name, &ENDINGS_OF_CODE) || is_program && is_of_machine);
        let is_suspect = is_named && !is_plainly_harmless(file)
            || (is_of_machine || !is_program) && self.has_private_mode(region, file)
            || is_looked_into
                && !is_in_git_folder(file.path)
                && self.is_secret_by_content(region, file);
        is_suspect && !is_in_git_folder(file.path)
    }

    fn is_secret_by_content(&self, region: Region, file: &Sought<'_>) -> bool {
        let mut buffer = [0; 4096];
        let Some(start) = read_start(file, &mut buffer) else { return false };
        secret::is_secret_content(start)
            || region == Region::Workspace
                && secret::has_form_of_dotenv(start)
                && !self.is_in_users_git(file.path)
                && self.is_behind_a_secret_link_anywhere(file.path)
    }

    /// A repository's config less its credentials, if it has any. CI runners keep a token there.
    pub(super) fn git_config_without_credentials(&self, path: &Path) -> Option<SettingsCopy> {
        const SIGNS: [&str; 4] = ["extraheader", "password", "token", "://"];
        if !path.as_os_str().as_bytes().ends_with(b"/config") || !is_in_git_folder(path) {
            return None;
        }
        // Asking git takes longer than the command that wants the file.
        let text = std::io::read_to_string(open_regular(path).ok()?).ok()?.to_lowercase();
        let may_hold_one = |line: &str| {
            SIGNS.iter().any(|sign| {
                line.contains(sign)
                    && (*sign != "://" || line.contains("http") && line.contains('@'))
            })
        };
        let has_sign = text.lines().any(may_hold_one);
        has_sign
            .then(|| self.copies_of_settings.of(path, true))
            .flatten()
            .filter(|copy| copy.has_lost_something)
    }

    fn has_private_mode(&self, region: Region, file: &Sought<'_>) -> bool {
        let is_in = |folder: &str| path_within(file.path, folder.as_ref()).is_some();
        if region == Region::Machine(Sort::System) {
            let others = if is_in("/etc") { 0o004 } else { READABLE_BY_OTHERS };
            let has_own_folders = is_in("/etc") || is_in("/opt") || is_in("/usr/local/etc");
            return file.mode & others == 0 || has_own_folders && is_in_private_folder(file.path);
        }
        if file.mode & READABLE_BY_OTHERS != 0 {
            return false;
        }
        let is_users = file.owner == rustix::process::geteuid().as_raw();
        match region {
            Region::Machine(Sort::Toolchain { has_private_modes: true }) => false,
            _ if is_users && *HAS_PRIVATE_UMASK => false,
            Region::Machine(_) => true,
            // Builds make their files with `mkstemp`, and a repository may have been cloned under another umask.
            _ => {
                let root = self.root_of(file.path).unwrap_or_else(|| "/".into());
                let git_folder = root.join(".git").metadata();
                if git_folder.is_ok_and(|found| found.mode() & READABLE_BY_OTHERS == 0) {
                    return false;
                }
                let mut folders = file.path.ancestors().skip(1).take_while(|above| *above != root);
                let is_built = folders.any(|folder| {
                    folder.file_name().is_some_and(has_build_folder_name)
                        && self.is_generated(folder)
                });
                !(is_built && is_code_or_binary(file))
            }
        }
    }
}

fn is_of_machine(region: Region) -> bool {
    matches!(region, Region::Machine(sort) if sort != Sort::Unknown)
}

pub fn has_secret_name(name: &OsStr) -> bool {
    let whole = name;
    // An editor's backup of a secret file is one too.
    let name = match name.as_bytes() {
        [b'#', inner @ .., b'#'] | [inner @ .., b'~'] => inner,
        name => name,
    };
    let is = |part: &[u8], word: &&str| part.eq_ignore_ascii_case(word.as_bytes());
    let (stem, ending) = match name.iter().rposition(|&byte| byte == b'.') {
        Some(dot) => (&name[..dot], &name[dot + 1..]),
        None => (name, &[][..]),
    };
    let is_dotenv = name
        .get(..5)
        .is_some_and(|start| [".env.", ".env-", ".env_"].iter().any(|word| is(start, word)));
    let is_named = is_dotenv
        || NAMES.iter().any(|word| is(name, word))
        || ENDINGS.iter().any(|word| is(ending, word))
        || stem.ends_with(b".tfstate")
        || STEMS.iter().any(|word| is(stem, word))
            && ENDINGS_OF_SETTINGS.iter().any(|word| is(ending, word));
    is_named && !is_name_of_sample(whole)
}

pub fn is_name_of_sample(name: &OsStr) -> bool {
    let mut parts = name.as_bytes().split(|byte| b".-_".contains(byte));
    parts.any(|part| SAMPLES.iter().any(|word| part.eq_ignore_ascii_case(word.as_bytes())))
}

fn has_ending_among(name: &OsStr, endings: &[&str]) -> bool {
    Path::new(name).extension().is_some_and(|ending| endings.iter().any(|known| ending == *known))
}

fn is_in_git_folder(path: &Path) -> bool {
    path.as_os_str().as_bytes().windows(6).any(|part| part == b"/.git/")
}

/// Root can read what is in such a folder, though nobody else can.
fn is_in_private_folder(path: &Path) -> bool {
    let is_private = |folder: &Path| folder.metadata().is_ok_and(|found| found.mode() & 0o011 == 0);
    path.ancestors().skip(1).any(is_private)
}

fn is_code_or_binary(file: &Sought<'_>) -> bool {
    let mut start = [0; 4096];
    has_ending_among(file.path.as_os_str(), &ENDINGS_OF_CODE)
        || read_start(file, &mut start).is_some_and(|start| start.contains(&0))
}

/// A `.pem` is often only certificates, a project's `.npmrc` only settings, and an `.envrc` may set nothing.
fn is_plainly_harmless(file: &Sought<'_>) -> bool {
    const LARGEST_BUNDLE: u64 = 1 << 20;
    let own_name = file.path.file_name().unwrap_or_default();
    // It is judged by the name that made it suspect, as the system's certificates are reached by links that end in `.pem`.
    let name = file.name_as_asked.filter(|_| !has_secret_name(own_name)).unwrap_or(own_name);
    let is_for_keys = has_ending_among(name, &["key", "pem"]);
    if !(is_for_keys || name == ".npmrc" || name == ".envrc") || file.size > LARGEST_BUNDLE {
        return false;
    }
    let mut whole = vec![0; file.size as usize];
    let Some(text) = read_start(file, &mut whole).map(String::from_utf8_lossy) else {
        return false;
    };
    if is_for_keys {
        text.contains("-----BEGIN") && !text.contains("PRIVATE KEY") && !text.contains("Static key")
    } else if name == ".envrc" {
        let mut assignments = text.lines().filter_map(|line| line.split_once('='));
        assignments.all(|(name, value)| {
            let name = name.split_whitespace().last().unwrap_or_default();
            is_harmless_variable(name, &value.replace(['$', '{', '}', '"', '\''], ""))
        })
    } else {
        // A token that has been commented out is still one.
        let comments = text.lines().filter(|line| line.trim_start().starts_with(['#', ';']));
        !SettingsCopy::of_lines(&text, false).has_lost_something
            && comments.into_iter().all(|line| !line.contains('='))
    }
}

fn read_start<'a>(file: &Sought<'_>, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut read = |opened: &File| opened.read_at(buffer, 0).ok();
    // The command's own way of opening it, as with `O_DIRECT`, may be one that this read fails with.
    let length =
        file.opened.and_then(&mut read).or_else(|| read(&open_regular(file.path).ok()?))?;
    Some(&buffer[..length])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_secret_unless_it_is_of_a_sample_or_of_code() {
        let secret = ".env .ENV.local .env-prod prod.env terraform.tfstate terraform.tfstate.backup secrets.yaml credentials.json";
        assert!(secret.split(' ').all(|name| has_secret_name(name.as_ref())));
        let plain =
            ".env.example .env-sample env .environment secrets.py credentials.ts keyboard.json";
        assert!(!plain.split(' ').any(|name| has_secret_name(name.as_ref())));
    }
}
