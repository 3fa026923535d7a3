//! Opens a URL in the user's browser.

use std::{env, process::Stdio};

use url::Url;

use super::programs::trusted_command;

/// Opens `url` in the user's browser, and leaves the browser running. Returns whether there was a
/// browser to try.
pub fn open_browser(url: &Url) -> bool {
    let is_set = |name: &str| env::var_os(name).is_some_and(|value| !value.is_empty());
    // The variable is a command line, in which `%s` may stand for the URL.
    let opener = match env::var("BROWSER") {
        Ok(browser) if browser.contains("%s") => {
            browser.replace("'%s'", "%s").replace("\"%s\"", "%s").replace("%s", "\"$1\"")
        }
        Ok(browser) if !browser.trim().is_empty() => format!("{browser} \"$1\""),
        _ if cfg!(target_os = "macos") && !is_set("SSH_CONNECTION") => "open \"$1\"".into(),
        _ if is_set("DISPLAY") || is_set("WAYLAND_DISPLAY") => "xdg-open \"$1\"".into(),
        _ => return false,
    };
    let Ok(mut command) = trusted_command("sh").map(tokio::process::Command::from) else {
        return false;
    };
    command.args(["-c", &opener, "sh", url.as_str()]).current_dir("/").process_group(0);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().is_ok()
}
