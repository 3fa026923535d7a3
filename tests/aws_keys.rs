//! AWS keys from SSO and from `credential_process`, against a mock of IAM Identity Center.

use std::sync::mpsc;

use crate::support::{http::respond, issuer, *};

const CALL: [&str; 4] = ["mcp", "call", "t", "whoami"];
const AWS_CONFIG: &str = "../home/.aws/config";
const ROLE: &str = "sso_account_id = 111122223333\nsso_role_name = Dev+Ops\n";
const PORTAL: &str = "sso_start_url = https://corp.invalid/start\nsso_region = us-east-2\n";
/// The files that botocore reads for the session `corp`, and for that start URL.
const SESSION_LOGIN: &str = "../home/.aws/sso/cache/ee0bfd2552fbd840c02cc48b6e823320543c450f.json";
const LEGACY_LOGIN: &str = "../home/.aws/sso/cache/991e16bf7d00c657d7099cb3208e45e03b5cd0ca.json";
const FUTURE: &str = "2999-01-01T00:00:00Z";
const PAST: &str = "2001-01-01T00:00:00Z";

/// A server `t` that is signed for with the profile `work`, and the SSO service of that profile.
struct Aws {
    world: World,
    server: Site,
    sso: Site,
}

impl Aws {
    fn new(profile: &str, script: impl IntoIterator<Item = Step>) -> Self {
        let sso = Site::new(|request, socket| {
            let token = request.headers.get("x-amz-sso_bearer_token");
            let (status, body) = match token.map(String::as_str) {
                None if request.body.contains("SECRET-refresh-1") => (
                    200,
                    json!({"accessToken": "SECRET-sso-2", "refreshToken": "SECRET-refresh-2", "expiresIn": 3600}),
                ),
                None => (400, json!({"error": "invalid_grant"})),
                Some("SECRET-sso-1" | "SECRET-sso-2") => (
                    200,
                    json!({"roleCredentials": {"accessKeyId": "FROMSSO", "secretAccessKey": "SECRET-key-1",
                        "sessionToken": "SECRET-session-1", "expiration": 32_472_144_000_000_u64}}),
                ),
                Some(_) => (401, json!({"message": "Session token not found or invalid"})),
            };
            respond(socket, status, "", body.to_string());
        });
        let server = Site::new(issuer::serve);
        let world = World::new(script).with_env("AWS_ENDPOINT_URL", &sso.url(""));
        let auth = json!({"kind": "aws", "service": "lambda", "profile": "work"});
        world.serve(json!({"t": {"url": server.url("/"), "risk": "read_only", "auth": auth}}));
        let config =
            format!("[sso-session corp]\n{PORTAL}[profile work]\nregion = eu-west-1\n{profile}");
        world.write(AWS_CONFIG, config);
        Self { world, server, sso }
    }

    fn with_session(login: Value, script: impl IntoIterator<Item = Step>) -> Self {
        let aws = Self::new(&format!("sso_session = corp\n{ROLE}"), script);
        aws.world.write(SESSION_LOGIN, login.to_string());
        aws
    }

    /// The profile's command logs each run in `runs`, and then runs `commands`.
    fn with_process(commands: &str, script: impl IntoIterator<Item = Step>) -> Self {
        let aws = Self::new("credential_process = ./keys \"a b\"\n", script);
        aws.world.write_script("../home/.aws/keys", &format!("echo \"$1\" >> runs\n{commands}"));
        aws
    }

    fn last_signature(&self) -> String {
        self.server.requests().pop().unwrap().headers["authorization"].clone()
    }
}

fn login(token: &str, expiry: &str, refresh: &str) -> Value {
    json!({"accessToken": token, "expiresAt": expiry, "refreshToken": refresh, "region": "us-east-2",
        "clientId": "client", "clientSecret": "SECRET-client-1", "registrationExpiresAt": FUTURE})
}

fn printing(id: &str, expiry: Option<&str>) -> String {
    let keys = json!({"Version": 1, "AccessKeyId": id, "SecretAccessKey": "SECRET-key-1",
        "SessionToken": "SECRET-session-1", "Expiration": expiry});
    format!("echo '{keys}'")
}

#[test]
fn an_sso_sessions_token_is_exchanged_once_and_in_the_ledger() {
    let aws =
        Aws::with_session(login("SECRET-sso-1", FUTURE, ""), [call("mcp_t_whoami", json!({}))]);
    assert_eq!(aws.world.run(&[]).exits(0).egress("auth"), ["sent"]);
    let [asked] = &aws.sso.requests()[..] else { panic!("one exchange serves every request") };
    assert_eq!(asked.target, "/federation/credentials?role_name=Dev%2BOps&account_id=111122223333");
    assert_has(aws.last_signature(), "Credential=FROMSSO/");
    assert_eq!(aws.server.requests()[0].headers["x-amz-security-token"], "SECRET-session-1");
}

#[test]
fn a_profile_of_the_older_sso_form_works() {
    let aws = Aws::new(&format!("{PORTAL}{ROLE}"), []);
    let login = json!({"accessToken": "SECRET-sso-1", "expiresAt": "2999-01-01T00:00:00UTC"});
    aws.world.write(LEGACY_LOGIN, login.to_string()).weir(&CALL).exits(0);
    assert_has(aws.last_signature(), "Credential=FROMSSO/");
}

#[test]
fn an_expired_sso_token_is_refreshed_and_saved_for_the_aws_cli() {
    let aws = Aws::with_session(login("SECRET-old-0", PAST, "SECRET-refresh-1"), []);
    aws.world.weir(&CALL).exits(0);
    aws.world.weir(&CALL).exits(0);
    let refreshes = aws.sso.requests().into_iter().filter(|request| request.target == "/token");
    assert_eq!(
        Vec::from_iter(refreshes.map(|request| request.body.parse::<Value>().unwrap())),
        [json!({"grantType": "refresh_token", "clientId": "client",
            "clientSecret": "SECRET-client-1", "refreshToken": "SECRET-refresh-1"})]
    );
    let saved: Value = aws.world.read(SESSION_LOGIN).parse().unwrap();
    assert_eq!(
        saved,
        login("SECRET-sso-2", saved["expiresAt"].as_str().unwrap(), "SECRET-refresh-2")
    );
}

#[test]
fn an_unusable_sso_login_says_to_run_aws_sso_login() {
    for (cached, state) in [
        (login("SECRET-old-0", PAST, "SECRET-spent-0"), "has expired"),
        (json!({"accessToken": "SECRET-sso-1", "expiresAt": PAST}), "has expired"),
        (login("SECRET-revoked-0", FUTURE, ""), "is no longer valid"),
        (json!("junk"), "is damaged"),
    ] {
        let aws = Aws::with_session(cached, []);
        let stderr = aws.world.weir(&CALL).exits(1).stderr;
        assert_has(stderr, &format!("{state}; run `aws sso login --profile work`"));
        assert!(aws.server.requests().is_empty());
    }
    let aws = Aws::new(&format!("{PORTAL}{ROLE}"), []);
    assert_has(aws.world.weir(&CALL).exits(1).stderr, "is missing; run `aws sso login");
}

#[test]
fn a_wrong_sso_profile_is_named_and_nothing_is_sent() {
    for (profile, problem) in [
        (format!("sso_session = other\n{ROLE}"), "lacks its [sso-session other]"),
        (format!("{PORTAL}sso_role_name = Dev\n"), "lacks `sso_account_id`"),
        (format!("sso_start_url = a\nsso_region = a.invalid/\n{ROLE}"), "is not an AWS region"),
    ] {
        let aws = Aws::new(&profile, []);
        assert_has(aws.world.weir(&CALL).exits(1).stderr, problem);
        assert!(aws.sso.requests().is_empty());
    }
}

#[test]
fn a_deny_rule_keeps_the_token_from_the_sso_host() {
    let aws = Aws::with_session(login("SECRET-sso-1", FUTURE, ""), []);
    aws.world.weir(&["policy", "deny", "host", &aws.sso.host]).exits(0);
    assert_has(aws.world.weir(&CALL).exits(1).stderr, "was blocked");
    assert!(aws.sso.requests().is_empty());
}

#[test]
fn bedrock_signs_with_keys_from_sso_and_from_a_process() {
    for (aws, id) in [
        (Aws::with_session(login("SECRET-sso-1", FUTURE, ""), []), "FROMSSO"),
        (Aws::with_process(&printing("PRINTED", None), []), "PRINTED"),
    ] {
        let bedrock = Site::new(|_, socket| respond(socket, 400, "", ""));
        let world = aws.world.with_env("ANTHROPIC_BEDROCK_MANTLE_BASE_URL", &bedrock.url(""));
        let world = world.with_env("AWS_PROFILE", "work");
        world.configure(json!({})).run(&["--model", "bedrock/anthropic.claude-sonnet-5-5"]);
        let signature = &bedrock.requests()[0].headers["authorization"];
        assert_has(signature, &format!("Credential={id}/"));
        assert_has(signature, "/eu-west-1/bedrock-mantle/");
    }
}

#[test]
fn a_credential_process_runs_once_and_is_in_the_ledger() {
    let aws =
        Aws::with_process(&printing("PRINTED", Some(FUTURE)), [call("mcp_t_whoami", json!({}))]);
    assert_eq!(aws.world.run(&[]).exits(0).egress("auth"), ["untracked"]);
    assert_has(aws.last_signature(), "Credential=PRINTED/");
    assert_eq!(aws.world.read("../home/.aws/runs"), "a b\n");
}

#[test]
fn keys_that_have_expired_are_renewed() {
    let (send_expiry, expiry) = mpsc::channel::<std::path::PathBuf>();
    let after_expiry = Step::then(move |_| {
        let file = expiry.recv().unwrap();
        let time: jiff::Timestamp = std::fs::read_to_string(&file).unwrap().trim().parse().unwrap();
        wait_until("the keys expire", || jiff::Timestamp::now() > time);
        std::fs::write(file.with_file_name("later"), "").unwrap();
        call("mcp_t_whoami", json!({}))
    });
    let commands = format!(
        "if [ -e later ]; then {}; exit; fi\ndate -u -d '+5 seconds' +%FT%TZ > expiry\n{}",
        printing("SECOND", Some(FUTURE)),
        printing("FIRST", Some("'$(cat expiry)'")),
    );
    let aws = Aws::with_process(&commands, [after_expiry]);
    send_expiry.send(aws.world.top.join("home/.aws/expiry")).unwrap();
    aws.world.run(&[]).exits(0);
    assert_has(&aws.server.requests()[0].headers["authorization"], "Credential=FIRST/");
    assert_has(&aws.world.model.results()[0], "Credential=SECOND/");
}

#[test]
fn fetched_keys_and_tokens_are_masked() {
    let read = || [call("read_file", json!({"path": "notes"}))];
    for (aws, secrets) in [
        (
            Aws::with_session(login("SECRET-sso-1", FUTURE, "SECRET-refresh-1"), read()),
            "SECRET-key-1 SECRET-session-1 SECRET-sso-1 SECRET-refresh-1 SECRET-client-1",
        ),
        (Aws::with_process(&printing("PRINTED", None), read()), "SECRET-key-1 SECRET-session-1"),
    ] {
        aws.world.write("notes", secrets).run(&[]).exits(0);
        assert_has(&aws.world.model.results()[0], "[masked:AWS_SECRET_ACCESS_KEY]");
        assert_lacks(aws.world.model.everything_sent(), "SECRET-");
    }
}

#[test]
fn a_failing_credential_process_is_explained_without_its_secrets() {
    let good = printing("PRINTED", None);
    for (commands, problem) in [
        (format!("{good}; echo no SECRET-key-1 >&2; exit 3"), "it exited with code 3: no [masked"),
        ("echo SECRET-key-1".into(), "is not JSON"),
        ("echo '{\"Version\": 1}'".into(), "must print `AccessKeyId`"),
        (good.replace(":1,", ":2,"), "must print `\"Version\": 1`"),
        (printing("PRINTED", Some("soon")), "its `Expiration` must be a time"),
        (printing("PRINTED", Some(PAST)), "expired at 2001"),
    ] {
        let stderr = Aws::with_process(&commands, []).world.weir(&CALL).exits(1).stderr;
        assert_has(&stderr, problem);
        assert_lacks(&stderr, "SECRET-");
    }
}

#[test]
fn a_credential_process_that_the_model_could_have_chosen_does_not_run() {
    let aws = Aws::new("", []);
    let ran = aws.world.top.join("ran");
    let config =
        format!("[profile work]\nregion = a\ncredential_process = touch {}", ran.display());
    let world = aws.world.with_env("AWS_CONFIG_FILE", "aws.ini");
    assert_has(world.write("aws.ini", config).weir(&CALL).exits(1).stderr, "that weir can change");
    assert!(!ran.exists());
}

#[test]
fn airgap_runs_no_credential_process_for_a_server() {
    let aws = Aws::with_process(&printing("PRINTED", None), []);
    aws.world.run(&["--airgap"]).exits(3);
    assert!(!aws.world.has("../home/.aws/runs"));
}
