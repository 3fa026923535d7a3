//! Copies of the user's settings files, less their credentials.

use std::{
    collections::HashMap,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
};

use super::{
    Sort, Surface, git,
    known_places::{SETTINGS_ABOVE_A_PROJECT, SETTINGS_NAMES},
};
use crate::{
    sync::Locked,
    text::{self, secret},
};

/// Gradle's properties have any names that a build chooses, so only its own are known to be harmless.
const GRADLE_PREFIXES: [&str; 4] = ["android.", "kotlin.", "org.gradle.", "systemProp."];
const MAVEN_CREDENTIALS: [&str; 2] = ["servers", "proxies"];

/// A settings file as a confined process gets it.
#[derive(Debug, Clone, Default)]
pub struct SettingsCopy {
    pub text: String,
    pub has_lost_something: bool,
    /// Of a git config: the last word of each value that was left out.
    pub credentials: Vec<String>,
}

/// Each copy is made again only when its file has changed.
#[derive(Debug, Default)]
pub struct SettingsCopies(Mutex<HashMap<PathBuf, (TimeOfChange, SettingsCopy)>>);

type TimeOfChange = (i64, i64);

/// The user's settings and those above a project, for a sandbox that can put no copy in a file's place.
///
/// As few as can be are withheld, since cargo for one stops at a file that it finds and cannot read.
#[derive(Default)]
pub(super) struct SettingsFiles {
    pub harmless: Vec<PathBuf>,
    /// These hold a credential, or do not exist yet.
    pub withheld: Vec<PathBuf>,
}

impl SettingsFiles {
    pub fn around(project: &Path, surface: &Surface) -> Self {
        let of_cargo = &[".cargo/config", ".cargo/config.toml"];
        let names = [SETTINGS_ABOVE_A_PROJECT, SETTINGS_NAMES, of_cargo].concat();
        let mut files = Self::default();
        let mut with_settings = Vec::from_iter(surface.settings.values().cloned());
        for folder in project.ancestors().skip(1) {
            let above = names.iter().map(|name| folder.join(name));
            for file in above.filter(|file| {
                file.is_file() && file.canonicalize().is_ok_and(|real| real == *file)
            }) {
                match surface.sort_above(project, &file) {
                    Sort::Settings => with_settings.push(file),
                    _ if shows_no_secret(&file) => files.harmless.push(file),
                    _ => files.withheld.push(file),
                }
            }
        }
        for file in with_settings {
            if SettingsCopy::is_unneeded_for(&file) {
                files.harmless.push(file);
            } else {
                files.withheld.push(file);
            }
        }
        files
    }
}

fn shows_no_secret(file: &Path) -> bool {
    let text = fs::read(file).map(|bytes| text::decode(&bytes).to_string());
    file.metadata().is_ok_and(|found| found.mode() & 0o044 != 0)
        && text.is_ok_and(|text| secret::find(&text).is_none() && without_logins(&text) == text)
}

impl SettingsCopies {
    pub fn of(&self, path: &Path, is_git_config: bool) -> Option<SettingsCopy> {
        let changed = path.metadata().map(|found| (found.ctime(), found.ctime_nsec())).ok()?;
        let mut copies = self.0.locked();
        if copies.get(path).is_none_or(|(then, _)| *then != changed) {
            let copy = if is_git_config {
                SettingsCopy::of_git_config(path)
            } else {
                SettingsCopy::of(path)
            };
            copies.insert(path.into(), (changed, copy.ok()?));
        }
        Some(copies.get(path)?.1.clone())
    }
}

impl SettingsCopy {
    pub fn of(path: &Path) -> io::Result<Self> {
        Self::of_text(path, &text::decode(&fs::read(path)?))
    }

    /// `text` is that of the file at `path`, whose name tells its form.
    fn of_text(path: &Path, text: &str) -> io::Result<Self> {
        if path.ends_with("gitconfig") {
            return Self::of_git_config(path);
        }
        if path.extension().is_some_and(|ending| ending == "xml") {
            return Self::of_maven_settings(text.into());
        }
        Ok(Self::of_lines(text, path.ends_with("gradle.properties")))
    }

    /// Whether the file itself holds no credential, even in a comment.
    fn is_unneeded_for(path: &Path) -> bool {
        let Ok(bytes) = fs::read(path) else { return false };
        let text = text::decode(&bytes);
        let Ok(copy) = Self::of_text(path, &text) else { return false };
        let mut comments = text.lines().filter_map(|line| line.split_once(['#', ';']));
        !copy.has_lost_something
            && !text.contains("<!--")
            && !comments.any(|(_, comment)| is_suspect_comment(comment))
    }

    /// Its includes stay includes, which git follows by itself.
    fn of_git_config(path: &Path) -> io::Result<Self> {
        let file = [("GIT_CONFIG", path)];
        let listing = git::git_with("/".as_ref(), &["config", "--list", "--null"], &file, None)?;
        Ok(Self::of_git_listing(&listing, true))
    }

    /// The user's git settings as one file. They are asked for in the repository, so that a conditional include counts.
    pub fn of_whole_git_config(repository: &Path, home: &Path) -> Self {
        let listing = git(repository, &["config", "--global", "--includes", "--list", "--null"]);
        let mut copy = Self::of_git_listing(&listing.unwrap_or_default(), false);
        // Its processes may have another home.
        let start_in_home = quoted(&home.join("").to_string_lossy());
        copy.text = copy
            .text
            .replace(" = \"~/", &format!(" = {}", &start_in_home[..start_in_home.len() - 1]));
        // Where ids are not all mapped, a repository can seem to belong to nobody.
        copy.text.push_str("[safe]\n\tdirectory = *\n");
        copy
    }

    fn of_git_listing(listing: &[u8], keeps_includes: bool) -> Self {
        let mut copy = Self::default();
        for (key, value) in git_settings(&String::from_utf8_lossy(listing)) {
            let Some((section, rest)) = key.split_once('.') else { continue };
            let (subsection, name) = match rest.rsplit_once('.') {
                Some((subsection, name)) => (format!(" {}", quoted(subsection)), name),
                None => (String::new(), rest),
            };
            let bare = if value.starts_with("http") { without_logins(value) } else { value.into() };
            copy.has_lost_something |= bare != value;
            let value = &bare;
            if is_git_credential(section, name, key, value) {
                copy.has_lost_something = true;
                copy.credentials.extend(value.split_whitespace().last().map(String::from));
            } else if keeps_includes || !section.starts_with("include") {
                let value = quoted(value).replace('\n', "\\n");
                copy.text.push_str(&format!("[{section}{subsection}]\n\t{name} = {value}\n"));
            }
        }
        copy
    }

    pub fn of_lines(text: &str, is_for_gradle: bool) -> Self {
        let mut copy = Self::default();
        for line in text.lines().filter(|line| !line.trim_start().starts_with(['#', ';'])) {
            let shortened =
                split_off_comment(line).filter(|(_, comment)| is_suspect_comment(comment));
            copy.has_lost_something |= shortened.is_some();
            let line = shortened.map_or(line, |(setting, _)| setting);
            // A mirror that asks for a login is better than none, which would mean the public registry.
            let bare = without_logins(line);
            let is_foreign = is_for_gradle
                && !line.trim().is_empty()
                && !GRADLE_PREFIXES.iter().any(|prefix| line.trim_start().starts_with(prefix));
            let is_kept = !is_foreign && !may_hold_credential(&bare);
            copy.has_lost_something |= !is_kept || bare != line;
            if is_kept {
                copy.text.push_str(&bare);
                copy.text.push('\n');
            }
        }
        copy
    }

    fn of_maven_settings(mut text: String) -> io::Result<Self> {
        let document = roxmltree::Document::parse(&text).map_err(io::Error::other)?;
        let is_left_out = |node: roxmltree::Node<'_, '_>| {
            let is_property = node.parent().is_some_and(|parent| parent.has_tag_name("properties"));
            let setting = format!("{}={}", node.tag_name().name(), node.text().unwrap_or_default());
            node.is_comment()
                || MAVEN_CREDENTIALS.contains(&node.tag_name().name())
                || node.is_element() && without_logins(&setting) != setting
                || is_property && node.is_element() && may_hold_credential(&setting)
        };
        let outermost = document
            .descendants()
            .filter(|&node| is_left_out(node) && !node.ancestors().skip(1).any(is_left_out));
        let left_out = Vec::from_iter(outermost.map(|node| (node.range(), node.is_element())));
        let has_lost_something = left_out.iter().any(|&(_, is_element)| is_element);
        for (range, _) in left_out.into_iter().rev() {
            text.replace_range(range, "");
        }
        Ok(Self { text, has_lost_something, credentials: Vec::new() })
    }
}

/// The keys and values in the output of `git config --list --null`.
pub fn git_settings(listing: &str) -> impl Iterator<Item = (&str, &str)> {
    listing
        .split_terminator('\0')
        .map(|setting| setting.split_once('\n').unwrap_or((setting, "true")))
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

/// A line's setting and the comment after it, if it has one outside quotes.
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
    words.any(|word| is_name_of_a_login(word) || secret::names::may_name_secret(word))
        || without_logins(comment) != comment
        || secret::find(comment).is_some()
}

/// The short ones are curl's options for a user and a header.
fn is_name_of_a_login(name: &str) -> bool {
    let plain = name.trim_start_matches('-').to_lowercase();
    ["user", "proxy-user", "login", "header", "npmauthident"].contains(&&*plain)
        || ["-u", "-U", "-H"].iter().any(|option| name.starts_with(option))
}

fn may_hold_credential(line: &str) -> bool {
    // curl and Yarn put only a space between a name and its value.
    let (first_word, rest) = line.trim().split_once([' ', '\t']).unwrap_or((line.trim(), ""));
    let is_spaced = !first_word.contains(['=', '['])
        && !rest.trim_start().starts_with(['=', ':'])
        && !first_word.ends_with(':');
    if is_spaced
        && (is_name_of_a_login(first_word)
            || !rest.is_empty() && is_credential_setting(first_word, rest))
    {
        return true;
    }
    let Some((key, value)) = line.split_once('=').or(line.split_once(": ")) else {
        // What is no setting, heading or item of a list may be anything.
        let is_structure = line.trim().is_empty() || line.contains(['[', ']', ':', '"', '-']);
        return !is_structure || line.contains("/t/") || secret::find(line).is_some();
    };
    is_credential_setting(key, value) || !names_a_variable(value) && secret::find(line).is_some()
}

/// `${NPM_TOKEN}` only names the variable that holds one.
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
    let is_login = is_name_of_a_login(name)
        // Bundler keeps each login under the name of its host.
        || key.contains("__") && value.contains(':') && !value.contains("://");
    is_login
        || secret::names::may_name_secret(name) && !["true", "false"].contains(&value.trim())
        || ["token", "password", "/t/"].iter().any(|sign| value.contains(sign))
}

fn without_logins(text: &str) -> String {
    let mut parts = text.split("://");
    let mut bare = parts.next().unwrap_or_default().to_owned();
    for rest in parts {
        let authority = rest.split(['/', ' ']).next().unwrap_or_default();
        bare.push_str("://");
        bare.push_str(&rest[authority.rfind('@').map_or(0, |at| at + 1)..]);
    }
    bare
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
            SettingsCopy::of_lines(settings, false).text,
            "registry=https://m.test/\n[r]\nindex-url = https://m.test/\n  https://m.test/\n"
        );
        let properties =
            "org.gradle.parallel=true\nnexusPw=abc\nsystemProp.http.proxyPassword=abc\n";
        assert_eq!(SettingsCopy::of_lines(properties, true).text, "org.gradle.parallel=true\n");
    }

    #[test]
    fn a_credential_is_found_after_a_space_and_in_a_comment() {
        let settings = "\"//r.test/:_authToken\" \"abc\"\n-u bob:abc\n-ubob:abc\n-H \"X-Id: abc\"\n--user \"bob:abc\"\n\
            registry \"https://m.test/\"\n--silent\njobs = 2 # _auth=abc\ncolor = true # for now\n";
        assert_eq!(
            SettingsCopy::of_lines(settings, false).text,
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
            SettingsCopy::of_lines(settings, false).text,
            "title = \"a #user b\"\nname = it's\n"
        );
    }

    #[test]
    fn maven_keeps_its_mirrors_and_loses_its_servers() {
        let settings = "<s><servers><server><password>abc</password></server></servers><!-- abc -->\
            <mirror>m</mirror><properties><a>1</a><db.password>abc</db.password></properties></s>";
        assert_eq!(
            SettingsCopy::of_maven_settings(settings.into()).unwrap().text,
            "<s><mirror>m</mirror><properties><a>1</a></properties></s>"
        );
    }

    #[test]
    fn git_keeps_all_but_credentials() {
        let listing = "filter.lfs.clean\ngit-lfs \"%f\"\0credential.helper\nstore\0github.token\nabc\0\
            url.https://u:abc@m.test/.insteadof\nm:\0url.ssh://git@m.test/.insteadof\nm:\0http.extraheader\nA: abc\0a.flag\0";
        assert_eq!(
            SettingsCopy::of_git_listing(listing.as_bytes(), true).text,
            "[filter \"lfs\"]\n\tclean = \"git-lfs \\\"%f\\\"\"\n[url \"ssh://git@m.test/\"]\n\tinsteadof = \"m:\"\n[a]\n\tflag = \"true\"\n"
        );
    }
}
