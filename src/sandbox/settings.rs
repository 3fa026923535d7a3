//! Makes copies of the user's settings files without their credentials.

use std::{
    collections::HashMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{
    MachineLayout, PathCategory, git,
    known_places::{SETTINGS_ABOVE_A_PROJECT, SETTINGS_NAMES},
};
use crate::{
    sync::Locked,
    text::{self, secret},
};

/// The prefixes of Gradle's own properties. A build can give other properties any name, so only
/// these are known to be harmless.
const GRADLE_PREFIXES: [&str; 4] = ["android.", "kotlin.", "org.gradle.", "systemProp."];
const MAVEN_CREDENTIALS: [&str; 2] = ["servers", "proxies"];

/// The content of a settings file as a sandboxed process gets it, without credentials.
#[derive(Debug, Clone, Default)]
pub struct SettingsCopy {
    pub text: String,
    /// Whether a possible credential was removed.
    pub is_redacted: bool,
    /// For a git config, the last word of each value that was removed.
    pub credentials: Vec<String>,
}

/// The user's settings files and those above a project, sorted for a back end that cannot replace a
/// file with a copy.
///
/// As few as possible are withheld, since tools such as cargo fail on a file that exists but cannot
/// be read.
#[derive(Default)]
pub(super) struct SettingsFiles {
    pub harmless: Vec<PathBuf>,
    /// The files that contain a credential, or do not exist yet.
    pub withheld: Vec<PathBuf>,
}

impl SettingsFiles {
    /// Finds and sorts the user's settings files and those in the folders above `project`.
    pub fn find(project: &Path, layout: &MachineLayout) -> Self {
        let cargo_configs = &[".cargo/config", ".cargo/config.toml"];
        let names = [SETTINGS_ABOVE_A_PROJECT, SETTINGS_NAMES, cargo_configs].concat();
        let mut files = Self::default();
        let mut may_have_credentials = Vec::from_iter(layout.settings.values().cloned());
        for folder in project.ancestors().skip(1) {
            let is_plain_file = |file: &PathBuf| {
                file.is_file() && file.canonicalize().is_ok_and(|real| real == *file)
            };
            for file in names.iter().map(|name| folder.join(name)).filter(is_plain_file) {
                match layout.category_above(project, &file) {
                    PathCategory::Settings => may_have_credentials.push(file),
                    _ if is_public_and_harmless(&file) => files.harmless.push(file),
                    _ => files.withheld.push(file),
                }
            }
        }
        for file in may_have_credentials {
            if SettingsCopy::is_harmless_file(&file) {
                files.harmless.push(file);
            } else {
                files.withheld.push(file);
            }
        }
        files
    }
}

/// Whether other users may read `file`, and it seems to contain no secret.
fn is_public_and_harmless(file: &Path) -> bool {
    let text = fs::read(file).map(|bytes| text::decode(&bytes).to_string());
    file.metadata().is_ok_and(|found| found.mode() & 0o044 != 0)
        && text.is_ok_and(|text| secret::find(&text).is_none() && without_logins(&text) == text)
}

impl SettingsCopy {
    /// Reads a settings file and removes its credentials.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        Self::from_text(path, &text::decode(&fs::read(path)?))
    }

    /// Removes the credentials from `text`, in the format that the name of `path` implies.
    fn from_text(path: &Path, text: &str) -> io::Result<Self> {
        if path.ends_with("gitconfig") {
            return Self::from_git_config(path);
        }
        if path.extension().is_some_and(|ending| ending == "xml") {
            return Self::from_maven_settings(text.into());
        }
        Ok(Self::from_lines(text, path.ends_with("gradle.properties")))
    }

    /// Whether the file contains no credential, even in a comment, and so needs no copy.
    fn is_harmless_file(path: &Path) -> bool {
        let Ok(bytes) = fs::read(path) else { return false };
        let text = text::decode(&bytes);
        let Ok(copy) = Self::from_text(path, &text) else { return false };
        let mut comments = text.lines().filter_map(|line| line.split_once(['#', ';']));
        !copy.is_redacted
            && !text.contains("<!--")
            && !comments.any(|(_, comment)| is_suspect_comment(comment))
    }

    /// Copies one git config file. Its includes are kept as includes, which git follows by itself.
    fn from_git_config(path: &Path) -> io::Result<Self> {
        let file = [("GIT_CONFIG", path)];
        let listing = git::git_with("/".as_ref(), &["config", "--list", "--null"], &file, None)?;
        Ok(Self::from_git_listing(&listing, true))
    }

    /// Returns the user's global git settings as one file. git is run in `repository`, so that
    /// conditional includes apply.
    pub fn from_global_git_config(repository: &Path, home: &Path) -> Self {
        let listing = git(repository, &["config", "--global", "--includes", "--list", "--null"]);
        let mut copy = Self::from_git_listing(&listing.unwrap_or_default(), false);
        // A sandboxed process may have a different home folder, so `~` is expanded here.
        let start_in_home = quoted(&home.join("").to_string_lossy());
        let expanded = format!(" = {}", &start_in_home[..start_in_home.len() - 1]);
        copy.text = copy.text.replace(" = \"~/", &expanded);
        // In a user namespace that does not map every id, a repository can seem to belong to
        // `nobody`.
        copy.text.push_str("[safe]\n\tdirectory = *\n");
        copy
    }

    fn from_git_listing(listing: &[u8], keeps_includes: bool) -> Self {
        let mut copy = Self::default();
        for (key, value) in git_settings(&String::from_utf8_lossy(listing)) {
            let Some((section, rest)) = key.split_once('.') else { continue };
            let (subsection, name) = match rest.rsplit_once('.') {
                Some((subsection, name)) => (format!(" {}", quoted(subsection)), name),
                None => (String::new(), rest),
            };
            let redacted =
                if value.starts_with("http") { without_logins(value) } else { value.into() };
            copy.is_redacted |= redacted != value;
            let value = &redacted;
            if is_git_credential(section, name, key, value) {
                copy.is_redacted = true;
                copy.credentials.extend(value.split_whitespace().last().map(String::from));
            } else if keeps_includes || !section.starts_with("include") {
                let value = quoted(value).replace('\n', "\\n");
                copy.text.push_str(&format!("[{section}{subsection}]\n\t{name} = {value}\n"));
            }
        }
        copy
    }

    /// Removes the credentials from a file that has one setting on each line, such as `.npmrc`.
    pub fn from_lines(text: &str, is_for_gradle: bool) -> Self {
        let mut copy = Self::default();
        for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
            let shortened =
                split_off_comment(line).filter(|(_, comment)| is_suspect_comment(comment));
            copy.is_redacted |= shortened.is_some();
            let line = shortened.map_or(line, |(setting, _)| setting);
            // The URL stays, without its login: dropping the line would send the tool to the public
            // registry.
            let redacted = without_logins(line);
            let is_custom_property = is_for_gradle
                && !line.trim().is_empty()
                && !GRADLE_PREFIXES.iter().any(|prefix| line.trim_start().starts_with(prefix));
            let is_kept = !is_custom_property && !may_contain_credential(&redacted);
            copy.is_redacted |= !is_kept || redacted != line;
            if is_kept {
                copy.text.push_str(&redacted);
                copy.text.push('\n');
            }
        }
        copy
    }

    fn from_maven_settings(mut text: String) -> io::Result<Self> {
        let document = roxmltree::Document::parse(&text).map_err(io::Error::other)?;
        let is_removed = |node: roxmltree::Node<'_, '_>| {
            let is_property = node.parent().is_some_and(|parent| parent.has_tag_name("properties"));
            let setting = format!("{}={}", node.tag_name().name(), node.text().unwrap_or_default());
            node.is_comment()
                || MAVEN_CREDENTIALS.contains(&node.tag_name().name())
                || node.is_element() && without_logins(&setting) != setting
                || is_property && node.is_element() && may_contain_credential(&setting)
        };
        let is_outermost =
            |node: &roxmltree::Node<'_, '_>| !node.ancestors().skip(1).any(is_removed);
        let outermost =
            document.descendants().filter(|&node| is_removed(node)).filter(is_outermost);
        let removed = Vec::from_iter(outermost.map(|node| (node.range(), node.is_element())));
        let is_redacted = removed.iter().any(|&(_, is_element)| is_element);
        for (range, _) in removed.into_iter().rev() {
            text.replace_range(range, "");
        }
        Ok(Self { text, is_redacted, credentials: Vec::new() })
    }
}

/// A cache of settings copies. A copy is made again only when its file has changed.
#[derive(Debug, Default)]
pub struct SettingsCopies(Mutex<HashMap<PathBuf, (ChangeTime, SettingsCopy)>>);

/// A file's ctime, in seconds and nanoseconds.
type ChangeTime = (i64, i64);

impl SettingsCopies {
    /// Returns the copy of the file at `path`, or `None` if it cannot be read.
    pub fn get(&self, path: &Path, is_git_config: bool) -> Option<SettingsCopy> {
        let changed = path.metadata().map(|found| (found.ctime(), found.ctime_nsec())).ok()?;
        let mut copies = self.0.locked();
        if copies.get(path).is_none_or(|(copied_at, _)| *copied_at != changed) {
            let copy = if is_git_config {
                SettingsCopy::from_git_config(path)
            } else {
                SettingsCopy::from_file(path)
            };
            copies.insert(path.into(), (changed, copy.ok()?));
        }
        Some(copies.get(path)?.1.clone())
    }
}

/// Returns the keys and values in the output of `git config --list --null`.
pub fn git_settings(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    let settings = listing.split_terminator('\0');
    settings.map(|setting| setting.split_once('\n').unwrap_or((setting, "true")))
}

fn is_git_credential(section: &str, name: &str, key: &str, value: &str) -> bool {
    let is_for_connections = ["cookiefile", "extraheader", "proxy", "smtppass", "sslkey"];
    section == "credential"
        || is_for_connections.contains(&name)
        || section != "alias" && secret::is_credential_name(name)
        || [key, value].into_iter().any(|text| {
            secret::find(text).is_some() || text.contains("http") && without_logins(text) != text
        })
}

/// Splits a line into its setting and its trailing comment, if it has one outside quotes.
fn split_off_comment(line: &str) -> Option<(&str, &str)> {
    let mut open_quote = None;
    for (position, character) in line.char_indices() {
        match (open_quote, character) {
            (None, '#' | ';') if line[..position].ends_with(' ') => {
                return Some((&line[..position - 1], &line[position + 1..]));
            }
            (None, '"' | '\'') if line[position + 1..].contains(character) => {
                open_quote = Some(character)
            }
            (Some(quote), _) if character == quote => open_quote = None,
            _ => {}
        }
    }
    None
}

fn is_suspect_comment(comment: &str) -> bool {
    let mut words =
        comment.split(|character: char| !character.is_alphanumeric() && !"_-".contains(character));
    words.any(|word| is_login_name(word) || secret::names::may_name_secret(word))
        || without_logins(comment) != comment
        || secret::find(comment).is_some()
}

/// Whether a setting of this name gives a login. `-u`, `-U` and `-H` are curl's options for a user
/// and a header.
fn is_login_name(name: &str) -> bool {
    let plain = name.trim_start_matches('-').to_lowercase();
    ["user", "proxy-user", "login", "header", "npmauthident"].contains(&&*plain)
        || ["-u", "-U", "-H"].iter().any(|option| name.starts_with(option))
}

fn may_contain_credential(line: &str) -> bool {
    // curl and Yarn put only a space between a name and its value.
    let (first_word, rest) = line.trim().split_once([' ', '\t']).unwrap_or((line.trim(), ""));
    let is_spaced = !first_word.contains(['=', '['])
        && !rest.trim_start().starts_with(['=', ':'])
        && !first_word.ends_with(':');
    if is_spaced
        && (is_login_name(first_word)
            || !rest.is_empty() && is_credential_setting(first_word, rest))
    {
        return true;
    }
    let Some((key, value)) = line.split_once('=').or(line.split_once(": ")) else {
        // A line that is not a setting, a heading or a list item could be a bare token.
        let is_structure = line.trim().is_empty() || line.contains(['[', ']', ':', '"', '-']);
        return !is_structure || line.contains("/t/") || secret::find(line).is_some();
    };
    is_credential_setting(key, value) || !names_a_variable(value) && secret::find(line).is_some()
}

/// Whether `value` only refers to an environment variable, as `${NPM_TOKEN}` does.
fn names_a_variable(value: &str) -> bool {
    let variable =
        value.trim().trim_matches('"').strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
    variable.is_some_and(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'))
}

fn is_credential_setting(key: &str, value: &str) -> bool {
    let name =
        key.trim().trim_matches(['"', '-']).rsplit([':', '.', '/']).next().unwrap_or_default();
    if names_a_variable(value) {
        return false;
    }
    let is_login = is_login_name(name)
        // Bundler stores each login under the name of its host.
        || key.contains("__") && value.contains(':') && !value.contains("://");
    is_login
        || secret::names::may_name_secret(name) && !["true", "false"].contains(&value.trim())
        || ["token", "password", "/t/"].iter().any(|sign| value.contains(sign))
}

/// Returns `text` without the `user:password@` part of any URL.
fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut redacted = parts.next().unwrap_or_default().to_owned();
    for rest in parts {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        redacted.push_str("://");
        redacted.push_str(&rest[authority.rfind('@').map_or(0, |at| at + 1)..]);
    }
    redacted
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_keep_their_mirrors_and_lose_their_tokens() {
        let settings = "registry=https://m.test/\n//m.test/:_authToken=abc\n_auth = abc\n[r]\ntoken = \"abc\"\n\
            index-url = https://u:abc@m.test/\n# old: abc\n  https://u:abc@m.test/\nabc\n  - https://m.test/t/abc/main\n";
        assert_eq!(
            SettingsCopy::from_lines(settings, false).text,
            "registry=https://m.test/\n[r]\nindex-url = https://m.test/\n  https://m.test/\n"
        );
        let properties =
            "org.gradle.parallel=true\nnexusPw=abc\nsystemProp.http.proxyPassword=abc\n";
        assert_eq!(SettingsCopy::from_lines(properties, true).text, "org.gradle.parallel=true\n");
    }

    #[test]
    fn a_credential_is_found_after_a_space_and_in_a_comment() {
        let settings = "\"//r.test/:_authToken\" \"abc\"\n-u bob:abc\n-ubob:abc\n-H \"X-Id: abc\"\n--user \"bob:abc\"\n\
            registry \"https://m.test/\"\n--silent\njobs = 2 # _auth=abc\ncolor = true # for now\n";
        assert_eq!(
            SettingsCopy::from_lines(settings, false).text,
            "registry \"https://m.test/\"\n--silent\njobs = 2\ncolor = true # for now\n"
        );
        for comment in ["_authToken \"abc\"", "-u bob:abc", "mavenPassword abc", "login: bob / abc"]
        {
            assert!(is_suspect_comment(comment), "{comment}");
        }
        assert!(!is_suspect_comment("THIS IS AN AUTOGENERATED FILE. See https://m.test/"));
    }

    #[test]
    fn a_comment_sign_within_quotes_starts_no_comment() {
        let settings = "title = \"a #user b\"\nname = it's # _auth=abc\n";
        assert_eq!(
            SettingsCopy::from_lines(settings, false).text,
            "title = \"a #user b\"\nname = it's\n"
        );
    }

    #[test]
    fn maven_keeps_its_mirrors_and_loses_its_servers() {
        let settings = "<s><servers><server><password>abc</password></server></servers><!-- abc -->\
            <mirror>m</mirror><properties><a>1</a><db.password>abc</db.password></properties></s>";
        assert_eq!(
            SettingsCopy::from_maven_settings(settings.into()).unwrap().text,
            "<s><mirror>m</mirror><properties><a>1</a></properties></s>"
        );
    }

    #[test]
    fn git_keeps_all_but_credentials() {
        let listing = "filter.lfs.clean\ngit-lfs \"%f\"\0credential.helper\nstore\0github.token\nabc\0\
            url.https://u:abc@m.test/.insteadof\nm:\0url.ssh://git@m.test/.insteadof\nm:\0http.extraheader\nA: abc\0a.flag\0";
        assert_eq!(
            SettingsCopy::from_git_listing(listing.as_bytes(), true).text,
            "[filter \"lfs\"]\n\tclean = \"git-lfs \\\"%f\\\"\"\n[url \"ssh://git@m.test/\"]\n\tinsteadof = \"m:\"\n[a]\n\tflag = \"true\"\n"
        );
    }
}
