//! `weir login chatgpt` and `weir logout`, against a mock of OpenAI's sign-in.

use std::{
    io::{BufRead, BufReader, Read},
    os::unix::fs::PermissionsExt,
};

use crate::support::{
    issuer::visit,
    openai_issuer::{IDENTITY_SCOPES, OpenAi},
    terminal::*,
    world::Run,
    *,
};

const CONFIG: &str = "../weir/config.yaml";
const ON_THE_PLAN: [&str; 2] = ["--model", "chatgpt/gpt-6.2-sol"];

fn logged_out() -> (World, OpenAi) {
    let mut world = World::new([]);
    let openai = OpenAi::new(&mut world);
    (world, openai)
}

fn logged_in() -> (World, OpenAi) {
    let (world, openai) = logged_out();
    log_in(&world, &openai, &[]).exits(0);
    (world, openai)
}

fn log_in(world: &World, openai: &OpenAi, flags: &[&str]) -> Run {
    log_in_with_browser(world, flags, |page| openai.approve(page))
}

/// `browser` is given the login page, and returns the address that it is redirected to.
fn log_in_with_browser(world: &World, flags: &[&str], browser: impl Fn(&str) -> String) -> Run {
    let mut child = world.command(&[&["login", "chatgpt"], flags].concat()).spawn().unwrap();
    let mut reader = BufReader::new(child.stderr.take().unwrap());
    let mut stderr = String::new();
    while !stderr.contains("/authorize?") {
        assert_ne!(reader.read_line(&mut stderr).unwrap(), 0, "no page was shown: {stderr}");
    }
    visit(&browser(&stderr));
    reader.read_to_string(&mut stderr).unwrap();
    Run { stderr, ..Run::of(child) }
}

fn login_file(world: &World) -> Option<std::path::PathBuf> {
    world.state_files("").into_iter().find(|file| file.ends_with("logins/chatgpt.jsonl"))
}

#[test]
fn after_a_login_the_plan_is_used_with_no_config_even_beside_an_api_key() {
    let (world, openai) = logged_out();
    let world = world.with_env("OPENAI_API_KEY", "another-programs-key-123");
    assert_has(log_in(&world, &openai, &[]).exits(0).stdout, "weir now uses chatgpt/");
    world.run(&[]).exits(0);
    let request = openai.vendors.last();
    assert_eq!(request.address(), "api.openai.com/v1/responses");
    assert_eq!(request.headers["authorization"], "Bearer SECRET-access-1");
}

#[test]
fn a_request_on_the_plan_has_its_tools_in_a_namespace_and_no_output_limit() {
    let (world, openai) = logged_in();
    world
        .write(CONFIG, "providers: {chatgpt: {max_output_tokens: 5000}}")
        .run(&ON_THE_PLAN)
        .exits(0);
    let body: Value = openai.vendors.last().body.parse().unwrap();
    assert_eq!(
        (&body["tools"][0]["type"], &body["tools"][0]["tools"][0]["name"]),
        (&json!("namespace"), &json!("read_file"))
    );
    assert!(body["max_output_tokens"].is_null());
}

#[test]
fn a_gateway_for_openai_never_gets_the_plans_token() {
    let (world, openai) = logged_in();
    let gateway = world.model.site.url("/v1");
    let world = world.with_env("OPENAI_BASE_URL", &gateway);
    world.run(&ON_THE_PLAN).exits(0);
    assert_eq!(openai.vendors.last().headers["host"], "api.openai.com");
    assert_eq!(world.model.site.request_count(), 0);
}

#[test]
fn tokens_appear_nowhere_but_in_the_private_login_file() {
    let (world, _openai) = logged_in();
    let run = world.run(&[]).exits(0);
    assert_has(&run.stdout, "You sent [masked:token]");
    let login = login_file(&world).unwrap();
    assert_eq!(login.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let others = world.state_files("").into_iter().filter(|file| *file != login);
    for text in others.map(|file| world.read(file)).chain([run.stdout, run.stderr]) {
        assert_lacks(text, "SECRET");
    }
}

#[test]
fn the_ledger_records_each_request_of_a_login() {
    let (world, openai) = logged_in();
    let entries = world.weir(&["egress", "--json"]).json();
    let entries = entries.as_array().unwrap();
    assert_eq!(entries.len(), openai.vendors.requests().len());
    for entry in entries {
        let recorded = ["channel", "host", "cause"].map(|field| entry[field].as_str().unwrap());
        assert_eq!(recorded, ["auth", "auth.openai.com", "provider chatgpt"]);
    }
}

#[test]
fn a_refused_token_is_renewed_and_the_new_one_is_stored() {
    let (world, openai) = logged_in();
    openai.accounts().access = None;
    world.run(&[]).exits(0);
    world.run(&[]).exits(0);
    assert_eq!(openai.vendors.last().headers["authorization"], "Bearer SECRET-access-2");
}

#[test]
fn an_expired_token_is_renewed_before_it_is_sent() {
    let (world, openai) = logged_in();
    let file = login_file(&world).unwrap();
    let years = regex::Regex::new(r#""(renew_at|expires)":"\d+"#).unwrap();
    world.write(&file, &*years.replace_all(&world.read(&file), r#""$1":"2001"#));
    assert_eq!(world.run(&[]).exits(0).egress("model"), ["sent"]);
    assert_eq!(openai.vendors.last().headers["authorization"], "Bearer SECRET-access-2");
}

#[test]
fn a_disconnected_app_asks_for_a_login_and_never_reuses_its_refresh_token() {
    let (world, openai) = logged_in();
    openai.accounts().access = None;
    openai.accounts().refresh = None;
    assert_has(world.run(&[]).exits(1).stderr, "Run `weir login chatgpt`.");
    assert_lacks(world.read(login_file(&world).unwrap()), "SECRET-refresh");
}

#[test]
fn an_outage_of_the_issuer_keeps_the_login() {
    let (world, openai) = logged_in();
    openai.accounts().access = None;
    openai.accounts().outages = 1;
    assert_has(world.run(&[]).exits(1).stderr, "503");
    world.run(&[]).exits(0);
}

#[test]
fn logout_revokes_the_refresh_token_through_a_short_outage() {
    let (world, openai) = logged_in();
    openai.accounts().outages = 1;
    assert_has(world.weir(&["logout"]).exits(0).stdout, "its tokens are revoked");
    assert_eq!(openai.accounts().revoked, ["SECRET-refresh-1 of oaiapp_1"]);
    assert_has(world.run(&ON_THE_PLAN).exits(1).stderr, "Run `weir login chatgpt`.");
    assert_has(world.weir(&["logout"]).exits(0).stdout, "There is no login");
}

#[test]
fn a_later_login_reuses_the_client_and_the_host_id() {
    let (world, openai) = logged_in();
    let first = openai.accounts().asked.clone();
    world.weir(&["logout", "chatgpt"]).exits(0);
    log_in(&world, &openai, &[]).exits(0);
    let second = openai.accounts().asked.clone();
    assert_eq!([&second["client_id"], &second["login_hint"]], ["oaiapp_1", "me@example.test"]);
    assert_eq!(second["ext_agent_host_id"], first["ext_agent_host_id"]);
    assert!(second["nonce"] != first["nonce"] && !second.contains_key("prompt"));
}

#[test]
fn a_second_login_to_the_same_account_revokes_the_first() {
    let (world, openai) = logged_in();
    log_in(&world, &openai, &[]).exits(0);
    assert_eq!(openai.accounts().revoked, ["SECRET-refresh-1 of oaiapp_1"]);
    world.run(&[]).exits(0);
}

#[test]
fn another_account_replaces_the_login_only_when_asked_for() {
    let (world, openai) = logged_in();
    openai.accounts().claims = json!({"sub": "user-2"});
    assert_has(log_in(&world, &openai, &[]).exits(1).stderr, "--new-account");
    assert_has(world.read(login_file(&world).unwrap()), "SECRET-access-1");

    log_in(&world, &openai, &["--new-account"]).exits(0);
    assert_has(world.read(login_file(&world).unwrap()), "oaiapp_2");
    assert_eq!(openai.accounts().revoked.last().unwrap(), "SECRET-refresh-1 of oaiapp_1");
}

#[test]
fn an_id_token_that_fails_a_check_stores_no_login() {
    for (claims, problem) in [
        (Value::Null, "no valid signature"),
        (json!({"iss": "https://other.test"}), "another issuer"),
        (json!({"aud": "oaiapp_other"}), "another client"),
        (json!({"nonce": "old"}), "another login"),
        (json!({"exp": 1000}), "has expired"),
        (json!({"sub": null}), "names no account"),
    ] {
        let (world, openai) = logged_out();
        openai.accounts().has_forged_signature = claims.is_null();
        openai.accounts().claims = claims;
        assert_has(log_in(&world, &openai, &[]).exits(1).stderr, problem);
        assert!(login_file(&world).is_none());
    }
}

#[test]
fn a_redirect_that_is_declined_or_has_no_client_is_not_exchanged() {
    for (removed, added, problem) in [
        ("code=SECRET-code-1", "error=access_denied", "access_denied"),
        ("&client_id=oaiapp_1", "", "did not finish registering"),
    ] {
        let (world, openai) = logged_out();
        let browser = |page: &str| openai.approve(page).replace(removed, added);
        assert_has(log_in_with_browser(&world, &[], browser).exits(1).stderr, problem);
        assert!(openai.vendors.requests().iter().all(|request| request.body.is_empty()));
    }
}

#[test]
fn a_login_without_the_plan_is_not_used_and_the_next_asks_for_consent() {
    let (world, openai) = logged_out();
    openai.accounts().granted_scopes = Some(IDENTITY_SCOPES);
    assert_has(log_in(&world, &openai, &[]).exits(1).stderr, "not given permission");
    assert!(login_file(&world).is_none());
    openai.accounts().granted_scopes = None;
    log_in(&world, &openai, &[]).exits(0);
    assert_eq!(openai.accounts().asked["prompt"], "consent");
}

#[test]
fn airgap_stops_the_login_the_plan_and_the_revocation() {
    let (world, openai) = logged_in();
    let connections = openai.vendors.proxy.request_count();
    world.write(CONFIG, "policy: {airgap: true}");
    assert_has(world.weir(&["login"]).exits(1).stderr, "airgap is on");
    assert_eq!(world.run(&ON_THE_PLAN).exits(1).egress("model"), ["blocked"]);
    assert_has(world.weir(&["logout"]).exits(1).stdout, "deleted here, but were not revoked");
    assert!(login_file(&world).is_none());
    assert_eq!(openai.vendors.proxy.request_count(), connections);
}

#[test]
fn a_first_run_can_continue_with_chatgpt_and_then_lists_the_plans_models() {
    let (world, openai) = logged_out();
    let no_models = Site::serving("application/json", "{}");
    let world = world.with_env("OLLAMA_HOST", &no_models.host);
    let mut terminal = world.repl(&[]);
    terminal.wait_for("Continue with ChatGPT");
    terminal.press(DOWN).press(DOWN).wait_for("❯ Continue with ChatGPT");
    terminal.press(ENTER).wait_for("waiting for the browser");
    terminal.paste(&openai.approve(&terminal.bytes())).press(ENTER).wait_for("Using chatgpt/");
    terminal.send("/model").wait_for("chatgpt/gpt-listed");
    assert_lacks(terminal.screen(), "gpt-hidden");
}
