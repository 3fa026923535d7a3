//! Recognising a secret file by its name, its permissions or its content.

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
    sandbox::{FileToRead, PathCategory, SettingsCopy, is_harmless_variable, path_within},
    text::secret,
};

const SECRET_NAMES: [&str; 17] = [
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
const SECRET_EXTENSIONS: [&str; 12] = [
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
/// Names that are secret with the extension of a settings file, but not with that of source code.
const SECRET_STEMS: [&str; 4] = [".credentials", ".secrets", "credentials", "secrets"];
const SETTINGS_EXTENSIONS: [&str; 6] = ["ini", "json", "properties", "toml", "yaml", "yml"];
const SAMPLE_WORDS: [&str; 4] = ["example", "sample", "template", "dist"];
/// Extensions whose content is not checked, because builds open such files by the thousand. A token
/// in one is still masked in what the model sees.
const CODE_EXTENSIONS: [&str; 30] = [
    "a", "c", "cc", "cjs", "class", "cpp", "css", "d", "go", "h", "hpp", "html", "jar", "java",
    "js", "jsx", "map", "md", "mjs", "o", "py", "pyc", "pyi", "rb", "rlib", "rmeta", "rs", "so",
    "ts", "tsx",
];
/// Files that come with software and only look secret: Java's trusted certificates, Chromium's
/// public keys and Go's defaults.
const PUBLIC_FILES: [&str; 3] = ["cacerts", "chromium.d/apikeys", "go.env"];
/// The permission bits that let the group and other users read a file.
pub const READABLE_BY_OTHERS: u32 = 0o044;

/// Whether the umask makes every new file private to its owner. Private permissions then say
/// nothing about a file.
static HAS_PRIVATE_UMASK: LazyLock<bool> =
    LazyLock::new(|| crate::sandbox::own_umask() & READABLE_BY_OTHERS == READABLE_BY_OTHERS);

impl Workspace {
    /// Whether a regular file is a secret file. git's own files and those that it tracks never are.
    pub(super) fn is_secret(&self, region: Region, file: &FileToRead<'_>) -> bool {
        self.seems_secret(region, file)
            && (is_known_machine_region(region) || !self.is_tracked_by_user(file.path))
    }

    /// Whether a regular file's name, permissions or content suggest that it is secret, whether or
    /// not git tracks it.
    pub(super) fn seems_secret(&self, region: Region, file: &FileToRead<'_>) -> bool {
        let name = file.path.file_name().unwrap_or_default();
        let is_installed = is_known_machine_region(region);
        if file.size == 0 && region != Region::Machine(PathCategory::System) {
            return false;
        }
        if is_installed
            && file.mode & 0o004 != 0
            && PUBLIC_FILES.iter().any(|known| file.path.ends_with(known))
        {
            return false;
        }
        let is_named = has_secret_name(name) || file.requested_name.is_some_and(has_secret_name);
        let is_program = file.mode & 0o100 != 0;
        let checks_content = !(has_extension(name, &CODE_EXTENSIONS) || is_program && is_installed);
        let is_suspect = is_named && !is_plainly_harmless(file)
            || (is_installed || !is_program) && self.has_private_permissions(region, file)
            || checks_content
                && !is_in_git_folder(file.path)
                && self.is_secret_by_content(region, file);
        is_suspect && !is_in_git_folder(file.path)
    }

    fn is_secret_by_content(&self, region: Region, file: &FileToRead<'_>) -> bool {
        let mut buffer = [0; 4096];
        let Some(start) = read_start(file, &mut buffer) else { return false };
        secret::is_secret_content(start)
            || region == Region::Workspace
                && secret::looks_like_dotenv(start)
                && !self.is_tracked_by_user(file.path)
                && self.is_target_of_any_secret_link(file.path)
    }

    /// Returns a copy of a repository's config without its credentials, or `None` if it has none.
    /// CI runners keep a token there.
    pub(super) fn git_config_without_credentials(&self, path: &Path) -> Option<SettingsCopy> {
        const SIGNS: [&str; 4] = ["extraheader", "password", "token", "://"];
        if !path.as_os_str().as_bytes().ends_with(b"/config") || !is_in_git_folder(path) {
            return None;
        }
        // Look for signs of a credential first, because running git takes longer than the command
        // that wants the file.
        let text = std::io::read_to_string(open_regular(path).ok()?).ok()?.to_lowercase();
        let may_have_credential = |line: &str| {
            SIGNS.iter().any(|sign| {
                line.contains(sign)
                    && (*sign != "://" || line.contains("http") && line.contains('@'))
            })
        };
        if !text.lines().any(may_have_credential) {
            return None;
        }
        self.settings_copies.get(path, true).filter(|copy| copy.is_redacted)
    }

    /// Whether the file's permissions suggest that it was made private on purpose.
    fn has_private_permissions(&self, region: Region, file: &FileToRead<'_>) -> bool {
        let is_in = |folder: &str| path_within(file.path, folder.as_ref()).is_some();
        if region == Region::Machine(PathCategory::System) {
            let others = if is_in("/etc") { 0o004 } else { READABLE_BY_OTHERS };
            let has_own_folders = is_in("/etc") || is_in("/opt") || is_in("/usr/local/etc");
            return file.mode & others == 0 || has_own_folders && is_in_private_folder(file.path);
        }
        if file.mode & READABLE_BY_OTHERS != 0 {
            return false;
        }
        let is_owned_by_user = file.owner == rustix::process::geteuid().as_raw();
        match region {
            Region::Machine(PathCategory::Toolchain { has_owner_only_files: true }) => false,
            _ if is_owned_by_user && *HAS_PRIVATE_UMASK => false,
            Region::Machine(_) => true,
            // Builds make their files with `mkstemp`, and a repository may have been cloned under
            // another umask.
            _ => {
                let root = self.root_of(file.path).unwrap_or_else(|| "/".into());
                let git_folder = root.join(".git").metadata();
                if git_folder.is_ok_and(|metadata| metadata.mode() & READABLE_BY_OTHERS == 0) {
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

/// Whether `region` is a part of the machine that weir recognises, such as a system folder or a
/// toolchain.
fn is_known_machine_region(region: Region) -> bool {
    matches!(region, Region::Machine(sort) if sort != PathCategory::Unknown)
}

/// Whether `name` is typical of a secret file, such as `.env` or `id_rsa`.
pub fn has_secret_name(name: &OsStr) -> bool {
    let whole = name;
    // An editor's backup of a secret file is one too.
    let name = match name.as_bytes() {
        [b'#', inner @ .., b'#'] | [inner @ .., b'~'] => inner,
        name => name,
    };
    let is = |part: &[u8], word: &&str| part.eq_ignore_ascii_case(word.as_bytes());
    let (stem, extension) = match name.iter().rposition(|&byte| byte == b'.') {
        Some(dot) => (&name[..dot], &name[dot + 1..]),
        None => (name, &[][..]),
    };
    let start = name.get(..5).unwrap_or_default();
    let is_dotenv = [".env.", ".env-", ".env_"].iter().any(|word| is(start, word));
    let is_named = is_dotenv
        || SECRET_NAMES.iter().any(|word| is(name, word))
        || SECRET_EXTENSIONS.iter().any(|word| is(extension, word))
        || stem.ends_with(b".tfstate")
        || SECRET_STEMS.iter().any(|word| is(stem, word))
            && SETTINGS_EXTENSIONS.iter().any(|word| is(extension, word));
    is_named && !is_sample_name(whole)
}

/// Whether `name` marks a file as a sample, as `.env.example` does.
pub fn is_sample_name(name: &OsStr) -> bool {
    let mut parts = name.as_bytes().split(|byte| b".-_".contains(byte));
    parts.any(|part| SAMPLE_WORDS.iter().any(|word| part.eq_ignore_ascii_case(word.as_bytes())))
}

fn has_extension(name: &OsStr, extensions: &[&str]) -> bool {
    Path::new(name)
        .extension()
        .is_some_and(|extension| extensions.iter().any(|known| extension == *known))
}

fn is_in_git_folder(path: &Path) -> bool {
    path.as_os_str().as_bytes().windows(6).any(|part| part == b"/.git/")
}

/// Whether a folder above `path` is closed to other users. Root can still read what is in it.
fn is_in_private_folder(path: &Path) -> bool {
    let is_private =
        |folder: &Path| folder.metadata().is_ok_and(|metadata| metadata.mode() & 0o011 == 0);
    path.ancestors().skip(1).any(is_private)
}

fn is_code_or_binary(file: &FileToRead<'_>) -> bool {
    let mut start = [0; 4096];
    has_extension(file.path.as_os_str(), &CODE_EXTENSIONS)
        || read_start(file, &mut start).is_some_and(|start| start.contains(&0))
}

/// Whether a file with a secret name clearly has no secret in it. A `.pem` often has only
/// certificates, a project's `.npmrc` only settings, and an `.envrc` may set nothing.
fn is_plainly_harmless(file: &FileToRead<'_>) -> bool {
    const LARGEST_BUNDLE: u64 = 1 << 20;
    let own_name = file.path.file_name().unwrap_or_default();
    // It is judged by the name that made it suspect, as the system's certificates are reached by
    // links that end in `.pem`.
    let name = file.requested_name.filter(|_| !has_secret_name(own_name)).unwrap_or(own_name);
    let is_for_keys = has_extension(name, &["key", "pem"]);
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
        !SettingsCopy::from_lines(&text, false).is_redacted
            && comments.into_iter().all(|line| !line.contains('='))
    }
}

/// Reads the start of the file into `buffer`, and returns the part that was filled.
fn read_start<'a>(file: &FileToRead<'_>, buffer: &'a mut [u8]) -> Option<&'a [u8]> {
    let mut read = |opened: &File| opened.read_at(buffer, 0).ok();
    // This read can fail on the command's own descriptor, for example with `O_DIRECT`, so fall back
    // to opening the file.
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
