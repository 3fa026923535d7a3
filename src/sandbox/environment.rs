//! Sets the environment variables of a sandboxed process.

use std::{
    ffi::{OsStr, OsString},
    path::Path,
};

type Variables = Vec<(OsString, OsString)>;

/// Sets the home folder, the temporary folder and the proxy variables for a sandbox whose only
/// route to the network is `proxy`.
pub(super) fn set_for_sandbox(env: &mut Variables, home: &Path, tmpdir: &Path, proxy: &str) {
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
    // These override a proxy that is named in a settings file.
    for name in ["npm_config_proxy", "npm_config_https_proxy", "CARGO_HTTP_PROXY", "PIP_PROXY"] {
        set(env, name, proxy);
    }
    // Hard links from the private layer into the workspace fail, and uv warns when they do.
    if env.iter().all(|(name, _)| name != "UV_LINK_MODE") {
        set(env, "UV_LINK_MODE", "copy");
    }
    // Otherwise `npm test` would look for a newer npm, and cause an approval prompt for its
    // registry.
    set(env, "npm_config_update_notifier", "false");
    set(env, "HOME", home);
    set(env, "TMPDIR", tmpdir);
}

/// Makes Node use the proxy variables. This is separate because Node warns about the variable, and
/// needs no proxy where there is a file broker.
pub(super) fn send_node_to_proxy(env: &mut Variables) {
    set(env, "NODE_USE_ENV_PROXY", "1");
}

/// Puts `folder` at the start of `PATH`.
pub(super) fn put_first_on_path(env: &mut Variables, folder: &Path) {
    let mut path = OsString::from(folder);
    if let Some((_, rest)) = env.iter().find(|(name, _)| name == "PATH") {
        path.push(":");
        path.push(rest);
    }
    set(env, "PATH", path);
}

/// Sets one variable, replacing any earlier value.
pub(super) fn set(env: &mut Variables, name: &str, value: impl AsRef<OsStr>) {
    env.retain(|(other, _)| other != name);
    env.push((name.into(), value.as_ref().into()));
}
