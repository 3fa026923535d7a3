//! Decides which of the user's environment variables a command gets. A variable passes only if its
//! name or its value shows that it is harmless.

use std::ffi::OsString;

use crate::text::{
    mask,
    secret::{
        names::may_name_secret,
        settings,
        values::{is_existing_path, is_host_name, is_path, looks_random},
    },
};

/// Variables that point to the host's sockets, terminal or desktop, none of which the sandbox has.
const HOST_ONLY: &[&str] = &[
    "DBUS_*",
    "DESKTOP_*",
    "DISPLAY",
    "DOCKER_*",
    "GIT_ASKPASS",
    "GIT_CONFIG*",
    "GNOME_*",
    "GPG_*",
    "INVOCATION_ID",
    "ITERM_*",
    "KITTY_*",
    "KUBECONFIG",
    "OLDPWD",
    "SESSION_MANAGER",
    "SSH_*",
    "STY",
    "TERM_SESSION_ID",
    "TMUX*",
    "VSCODE_*",
    "WAYLAND_*",
    "WEIR_*",
    "WT_*",
    "XAUTHORITY",
    "XDG_*",
];

/// The host-only variables whose absence makes commands fail, so that the user should be told.
const REPORTED_HOST_ONLY: &[&str] = &["DOCKER_HOST", "KUBECONFIG", "SSH_AUTH_SOCK"];

/// Variables that may contain anything except a credential. A name given here in full overrides
/// [`HOST_ONLY`].
const HARMLESS: &[&str] = &[
    "*FLAGS",
    "*PATH",
    "*_COLORS",
    "*_OPTIONS",
    "*_OPTS",
    "AR",
    "CARGO_BUILD_*",
    "CARGO_HOME",
    "CARGO_PROFILE_*",
    "CARGO_TARGET_*",
    "CC",
    "CMAKE_*",
    "CXX",
    "EDITOR",
    "GIT_AUTHOR_*",
    "GIT_COMMITTER_*",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_CONFIG_SYSTEM",
    "GOPRIVATE",
    "GOROOT",
    "HOME",
    "HOSTNAME",
    "JAVA_HOME",
    "LANG",
    "LANGUAGE",
    "LC_*",
    "LD",
    "LESS*",
    "LOGNAME",
    "LSCOLORS",
    "NO_PROXY",
    "PAGER",
    "PS1",
    "PWD",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "RUST_LOG",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "VIRTUAL_ENV",
    "VISUAL",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_DIRS",
    "XDG_CONFIG_HOME",
    "XDG_DATA_DIRS",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
    "no_proxy",
];

const GIT_COUNT: &str = "GIT_CONFIG_COUNT";

/// Removes the variables that must not reach a command, except those named in `allowed`. Returns
/// the sorted names of the removed ones that the user should be told about.
pub fn remove_secrets(env: &mut Vec<(OsString, OsString)>, allowed: &[String]) -> Vec<String> {
    let mut withheld = Vec::new();
    let git_settings = harmless_git_settings(env, allowed, &mut withheld);
    env.retain(|(name, value)| {
        let name = name.to_string_lossy();
        if is_git_setting(&name) {
            return false;
        }
        if allowed.iter().any(|allowed| *allowed == name) {
            return true;
        }
        if is_listed(HOST_ONLY, &name) && !HARMLESS.contains(&&*name) {
            if REPORTED_HOST_ONLY.contains(&&*name) {
                withheld.push(name.into_owned());
            }
            return false;
        }
        let passes = is_harmless_variable(&name, &value.to_string_lossy());
        if !passes {
            withheld.push(name.into_owned());
        }
        passes
    });
    env.extend(git_settings);
    withheld.sort();
    withheld.dedup();
    withheld
}

fn is_listed(patterns: &[&str], name: &str) -> bool {
    let name = name.as_bytes();
    patterns.iter().any(|pattern| match pattern.as_bytes() {
        [b'*', end @ ..] => name.ends_with(end),
        [start @ .., b'*'] => name.first() == start.first() && name.starts_with(start),
        whole => name == whole,
    })
}

/// Whether a variable's name and value show that it contains no secret.
pub fn is_harmless_variable(name: &str, value: &str) -> bool {
    if is_switch(value) {
        return true;
    }
    let is_login = name.to_ascii_uppercase().ends_with("LOGIN") && value.contains(':');
    if may_name_secret(name) || is_login {
        return value.starts_with('/') && is_existing_path(value);
    }
    !contains_credential(value)
        && (is_listed(HARMLESS, name) || value.split_whitespace().all(is_harmless_word))
}

/// Whether `value` is empty, a boolean or a small number.
fn is_switch(value: &str) -> bool {
    const WORDS: [&str; 8] = ["true", "false", "yes", "no", "on", "off", "enabled", "disabled"];
    value.len() <= 4 && value.bytes().all(|byte| byte.is_ascii_digit())
        || WORDS.iter().any(|word| word.eq_ignore_ascii_case(value))
}

fn contains_credential(value: &str) -> bool {
    if mask::apply(value) != value {
        return true;
    }
    let mut previous = "";
    for word in value.split_whitespace() {
        let follows_secret_flag = previous.starts_with("--")
            && !previous.contains('=')
            && !word.starts_with('-')
            && may_name_secret(previous);
        let follows_scheme = ["bearer", "basic"].iter().any(|s| s.eq_ignore_ascii_case(previous));
        let sets_secret = settings::in_value(word).any(|(name, value)| {
            !is_switch(&value) && may_name_secret(name) && !is_existing_path(&value)
        });
        if follows_secret_flag || follows_scheme || sets_secret || has_login(word) {
            return true;
        }
        previous = word;
    }
    false
}

/// Whether `word` has a URL with a login. A user name alone, as in `ssh://git@host`, counts only if
/// it looks like a token.
fn has_login(word: &str) -> bool {
    word.split("://").skip(1).any(|rest| {
        let login = rest.rsplit_once('@').map_or("", |(login, _)| login);
        let user = login.split('/').next().unwrap_or_default();
        user.contains(':') || looks_random(user)
    })
}

fn is_harmless_word(word: &str) -> bool {
    // `me:word@host` is a login, though it has no scheme.
    if word.split_once('@').is_some_and(|(user, _)| user.contains(':') && !user.contains('/')) {
        return false;
    }
    let is_flag = word.starts_with('-');
    word.split([':', ',', ';', '=']).all(|part| {
        let is_plain = |c: char| c.is_alphanumeric() || "_-./@+~*?&%\"'<>()[]".contains(c);
        if is_path(part) && !part.starts_with("//") || is_host_name(part) {
            return true;
        }
        let mut pieces = part.split(|c: char| !c.is_ascii_alphanumeric());
        part.chars().all(is_plain)
            && !looks_random(part)
            && (is_flag || pieces.all(is_name_or_number))
    })
}

/// Whether `piece` looks like a name or a number, as `python3` and `1700000000` do and `Summer2024`
/// does not.
fn is_name_or_number(piece: &str) -> bool {
    let digits = piece.bytes().filter(u8::is_ascii_digit).count();
    let has_both_cases = piece.contains(char::is_uppercase) && piece.contains(char::is_lowercase);
    digits == 0 || digits <= 10 && (piece.len() < 8 || !has_both_cases)
}

fn is_git_setting(name: &str) -> bool {
    let prefixes = ["GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"];
    name == GIT_COUNT || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// Returns the harmless `GIT_CONFIG_KEY_n` and `GIT_CONFIG_VALUE_n` pairs. They are renumbered,
/// since git fails on a gap.
fn harmless_git_settings(
    env: &[(OsString, OsString)],
    allowed: &[String],
    withheld: &mut Vec<String>,
) -> Vec<(OsString, OsString)> {
    let get = |wanted: &str| env.iter().find(|(name, _)| name == wanted).map(|(_, value)| value);
    let Some(count) = get(GIT_COUNT).and_then(|count| count.to_str()?.parse::<usize>().ok()) else {
        return Vec::new();
    };
    let mut kept = Vec::new();
    for index in 0..count {
        let value_name = format!("GIT_CONFIG_VALUE_{index}");
        let Some(key) = get(&format!("GIT_CONFIG_KEY_{index}")) else { break };
        let Some(value) = get(&value_name) else { break };
        if allowed.contains(&value_name)
            || is_harmless_git_setting(&key.to_string_lossy(), &value.to_string_lossy())
        {
            let number = kept.len() / 2;
            kept.push((format!("GIT_CONFIG_KEY_{number}").into(), key.clone()));
            kept.push((format!("GIT_CONFIG_VALUE_{number}").into(), value.clone()));
        } else {
            withheld.push(value_name);
        }
    }
    kept.push((GIT_COUNT.into(), (kept.len() / 2).to_string().into()));
    kept
}

/// Whether a git setting has no credential. Its key can contain one too, as
/// `url.https://me:word@host/.insteadOf` does.
fn is_harmless_git_setting(key: &str, value: &str) -> bool {
    let name = key.rsplit('.').next().unwrap_or(key);
    !name.eq_ignore_ascii_case("extraheader")
        && !contains_credential(key)
        && is_harmless_variable(name, value)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the lines that pass, and the names that are reported.
    fn filtered(lines: &str, allowed: &[String]) -> (Vec<String>, Vec<String>) {
        let pairs = lines.lines().filter_map(|line| line.trim().split_once('='));
        let mut env = pairs.map(|(name, value)| (name.into(), value.into())).collect();
        let withheld = remove_secrets(&mut env, allowed);
        let show = |(name, value): &(OsString, OsString)| {
            format!("{}={}", name.display(), value.display())
        };
        (env.iter().map(show).collect(), withheld)
    }

    #[test]
    fn what_is_known_or_plainly_harmless_passes() {
        let lines = "PWD=/tmp/.tmpA1b2C3d4/proj
            PATH=/nix/store/0c5k2x9h7q1w-gcc/bin:/usr/bin
            AUTH_ENABLED=false
            TOKEN_TTL=3600
            API_KEY=
            GOOGLE_APPLICATION_CREDENTIALS=/
            SLEEP=sleep 600.1234
            PROBE=test-server probe
            CFLAGS=-O2 -march=x86-64-v3 -Wl,-rpath,$ORIGIN
            JAVA_OPTS=-Xmx512m -Dfile.encoding=UTF-8
            NODE_OPTIONS=--max-old-space-size=4096
            LS_COLORS=rs=0:di=01;34:*.tar=01;31
            XDG_CONFIG_HOME=/home/me/.config
            GIT_CONFIG_GLOBAL=/dev/null
            GIT_AUTHOR_NAME=Zoë O'Neil
            CONTACT=me@a.test
            TARGET=x86_64-unknown-linux-gnu
            TOOL_VERSION=1.2.3-rc1
            OLLAMA_HOST=127.0.0.1:11434
            DATABASE_URL=postgres://app@localhost:5432/app?sslmode=disable";
        let (passed, withheld) = filtered(lines, &[]);
        assert_eq!(withheld, [""; 0]);
        assert_eq!(passed.len(), lines.lines().count());
    }

    #[test]
    fn what_may_be_secret_is_withheld_and_named() {
        let lines = "AZURE_STORAGE_CONNECTION_STRING=words
            BORG_PASSPHRASE=only some words
            BW_SESSION=word
            DATABASE_URL=postgres://app:word@db/app
            FEED=https://a.test/feed?token=word
            HOOK=https://a.test/in/r5r5r5r5r5
            JAVA_OPTS=-Ddb.password=word
            MYSQL_PWD=word
            PGPASS=hunter2
            SLACK_WEBHOOK_URL=https://a.test/word
            SMTP_LOGIN=bob:tiger
            SSHPASS=word
            SSH_AUTH_SOCK=/tmp/agent
            UNKNOWN=Made7up9value
            UNKNOWN_TOO=Summer2024";
        let (passed, withheld) = filtered(lines, &[]);
        assert_eq!(passed, [""; 0]);
        let names: Vec<_> =
            lines.lines().filter_map(|line| line.trim().split('=').next()).collect();
        assert_eq!(withheld, names);
    }

    #[test]
    fn desktop_variables_are_removed_silently_and_allowed_names_pass() {
        let lines = "TMUX=a\nXDG_RUNTIME_DIR=/run\nWEIR_HOME=/w\nMYSQL_PWD=word";
        assert_eq!(filtered(lines, &["MYSQL_PWD".into()]), (vec!["MYSQL_PWD=word".into()], vec![]));
    }

    #[test]
    fn git_settings_are_renumbered_without_credentials() {
        let lines = "GIT_CONFIG_COUNT=2
            GIT_CONFIG_KEY_0=url.https://me:word@a.test/.insteadOf
            GIT_CONFIG_VALUE_0=https://a.test/
            GIT_CONFIG_KEY_1=safe.directory
            GIT_CONFIG_VALUE_1=*";
        let (passed, withheld) = filtered(lines, &[]);
        assert_eq!(
            passed,
            ["GIT_CONFIG_KEY_0=safe.directory", "GIT_CONFIG_VALUE_0=*", "GIT_CONFIG_COUNT=1"]
        );
        assert_eq!(withheld, ["GIT_CONFIG_VALUE_0"]);
    }
}
