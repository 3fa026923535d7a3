//! `mcp.aauth`: one identity for the servers that have no other credential. `scripts/interop` has
//! the signatures verified.

use std::sync::Mutex;

use crate::support::{
    http::respond,
    issuer::{self, Guarded},
    *,
};

/// An agent provider whose enrolment token works once.
fn agent_provider() -> Site {
    let enrolled = Mutex::new(None);
    Site::new(move |request, socket| {
        let (mut enrolled, key) = (enrolled.lock().unwrap(), &request.headers["signature-key"]);
        match request.target.as_str() {
            "/enroll" if enrolled.is_none() && request.body.contains("SECRET-enrol-1") => {
                *enrolled = Some(key.clone());
                respond(socket, 200, "", "{}")
            }
            "/agent-token" if enrolled.as_ref() == Some(key) => {
                respond(socket, 200, "", r#"{"agent_token": "SECRET-agent-1"}"#)
            }
            _ => respond(socket, 403, "", "{}"),
        }
    })
}

fn with_identity(servers: Value, script: impl IntoIterator<Item = Step>) -> (World, Site) {
    let provider = agent_provider();
    let world = World::new(script).with_env("ENROL", "SECRET-enrol-1");
    let identity = json!({"provider": provider.url(""), "key_file": "../proj/agent", "enroll_token": "${ENROL}"});
    world.configure(json!({"mcp": {"aauth": identity, "servers": servers}}));
    (world, provider)
}

/// Returns the paths that have had a request, each with whether that was signed.
fn signed_paths(site: &Site) -> Vec<(String, bool)> {
    let mut paths = Vec::from_iter(site.requests().into_iter().map(|request| {
        let key = request.headers.get("signature-key");
        (request.target, key.is_some_and(|key| key.contains("SECRET-agent-1")))
    }));
    paths.sort();
    paths.dedup();
    paths
}

#[test]
fn only_the_users_servers_without_another_credential_get_the_identity() {
    let site = Site::new(issuer::serve);
    let servers = json!({
        "a": {"url": site.url("/a")},
        "b": {"url": site.url("/b"), "headers": {"X-Team": "blue"}},
        "header": {"url": site.url("/header"), "headers": {"X-Api-Key": "${MODEL_KEY}"}},
        "managed": {"service": "company"},
        "off": {"url": site.url("/off"), "aauth": false},
        "own": {"url": site.url("/own"), "auth": {"kind": "static", "token": "${MODEL_KEY}"}},
    });
    let (world, provider) = with_identity(servers, []);
    let managed = world.top.join("policy.yaml");
    world.write(
        &managed,
        json!({"services": {"company": {"url": site.url("/managed")}}}).to_string(),
    );
    let world = world.with_env("WEIR_MANAGED_POLICY", managed.to_str().unwrap());
    let project = json!({"project": {"url": site.url("/project"), "aauth": true}});
    world.write(".weir/config.yaml", json!({"mcp": {"servers": project}}).to_string()).trust();
    world.run(&["--mcp", &format!("flag={}", site.url("/flag"))]).exits(0);

    let signed = ["/a", "/b", "/flag"].map(|path| (path.to_owned(), true));
    let unsigned =
        ["/header", "/managed", "/off", "/own", "/project"].map(|path| (path.to_owned(), false));
    assert_eq!(signed_paths(&site), [&signed[..], &unsigned].concat());
    let enrolments = provider.requests().into_iter().filter(|request| request.target == "/enroll");
    assert_eq!(enrolments.count(), 1);
}

#[test]
fn a_server_is_tested_with_the_identity_when_it_is_added() {
    let site = Site::new(issuer::serve);
    let (world, _provider) = with_identity(json!({}), []);
    world.weir(&["mcp", "add", "t", &site.url("/t")]).exits(0);
    assert_eq!(signed_paths(&site), [("/t".into(), true)]);
}

#[test]
fn a_server_that_asks_for_oauth_gets_the_login_in_place_of_the_identity() {
    let guarded = Guarded::new();
    let (world, _provider) = with_identity(json!({"t": guarded.entry()}), []);
    let call = ["mcp", "call", "t", "whoami"];
    assert_has(world.weir(&call).exits(1).stderr, "run `weir mcp login t`");
    let before = guarded.server.request_count();
    crate::auth::log_in(&world, &guarded);
    assert_has(world.weir(&call).exits(0).stdout, "Bearer");
    let since = &guarded.server.requests()[before..];
    assert!(since.iter().all(|request| !request.headers.contains_key("signature")));
}

#[test]
fn a_refused_signature_is_not_taken_for_a_missing_login() {
    let site =
        Site::new(|_, socket| respond(socket, 401, "signature-error: error=invalid_jwt\r\n", ""));
    let (world, _provider) = with_identity(json!({"t": {"url": site.url("/")}}), []);
    let stderr = world.run(&[]).exits(0).stderr;
    assert_has(stderr, "did not accept the identity in `mcp.aauth`");
}

#[test]
fn airgap_keeps_weir_from_the_agent_provider() {
    let site = Site::new(issuer::serve);
    let (world, provider) = with_identity(json!({"t": {"url": site.url("/")}}), []);
    world.run(&["--airgap"]).exits(3);
    assert_eq!(provider.request_count() + site.request_count(), 0);
}

#[test]
fn the_model_cannot_read_the_identitys_key() {
    let (world, _provider) =
        with_identity(json!({}), [call("read_file", json!({"path": "agent"}))]);
    assert_eq!(world.write("agent", "the key").run(&[]).outcomes(), ["refused"]);
}

#[test]
fn a_wrong_identity_is_refused_with_its_fix() {
    let world = World::new([]);
    for (identity, fix) in [
        (json!(true), "must be a map with `provider` and `key_file`"),
        (json!({"provider": "https://a.invalid"}), "needs `key_file`"),
        (json!({"provider": "http://a.invalid", "key_file": "k"}), "use https://"),
        (json!({"provider": "https://a.invalid", "keyfile": "k"}), "did you mean `key_file`?"),
    ] {
        world.configure(json!({"mcp": {"aauth": identity}}));
        assert_has(world.weir(&["config", "check"]).exits(2).stderr, fix);
    }
}
