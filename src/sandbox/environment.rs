//! The variables of a confined process.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

type Variables = Vec<(OsString, OsString)>;

/// For a sandbox whose only way out is `proxy`.
pub(super) fn enclose(env: &mut Variables, home: &Path, temporary_folder: &Path, proxy: &str) {
    env.retain(|(name, _)| !name.to_string_lossy().to_ascii_lowercase().ends_with("_proxy"));
    let routes = [
        ("http_proxy", proxy),
        ("https_proxy", proxy),
        ("all_proxy", proxy),
        ("no_proxy", "localhost,127.0.0.1,::1,0.0.0.0"),
    ];
    for (name, value) in routes {
        set(env, name, value);
        set(env, &name.to_ascii_uppercase(), value);
    }
    // These beat a proxy that a settings file names.
    for name in ["npm_config_proxy", "npm_config_https_proxy", "CARGO_HTTP_PROXY", "PIP_PROXY"] {
        set(env, name, proxy);
    }
    // No hard link leads from the private layer into the workspace, and uv warns when it finds that out.
    if env.iter().all(|(name, _)| name != "UV_LINK_MODE") {
        set(env, "UV_LINK_MODE", "copy");
    }
    // Or `npm test` would raise a question about its registry, to look for a newer npm.
    set(env, "npm_config_update_notifier", "false");
    set(env, "HOME", home);
    set(env, "TMPDIR", temporary_folder);
}

/// With a broker, Node needs no proxy, and it warns of this variable.
pub(super) fn send_node_to_proxy(env: &mut Variables) {
    set(env, "NODE_USE_ENV_PROXY", "1");
}

pub(super) fn put_first_on_path(env: &mut Variables, folder: &Path) {
    let mut path = OsString::from(folder);
    if let Some((_, rest)) = env.iter().find(|(name, _)| name == "PATH") {
        path.push(":");
        path.push(rest);
    }
    set(env, "PATH", path);
}

pub(super) fn set(env: &mut Variables, name: &str, value: impl AsRef<OsStr>) {
    env.retain(|(other, _)| other != name);
    env.push((name.into(), value.as_ref().into()));
}
