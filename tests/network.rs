//! What weir's own requests may connect to: allowed hosts, redirects, proxies and airgap.

use crate::support::{http::respond, servers::LOG, *};

fn fetch(url: &str) -> Step {
    call("web_fetch", json!({"url": url}))
}

#[test]
fn a_host_needs_its_own_rule_even_with_yolo() {
    let site = Site::serving("text/plain", "");
    for flags in [&["--yolo"][..], &["--allow-tool", "web_fetch"], &["--allow-host", "*"]] {
        let run = World::new([fetch(&site.url("/"))]).run(flags).exits(3);
        assert_has(&run.stderr, &format!("--allow-host {}", site.host));
        assert_eq!(run.egress("web"), ["blocked"]);
    }
    assert!(site.requests().is_empty());

    let world = World::new([fetch(&site.url("/"))]);
    assert_eq!(world.run(&["--allow-host", &site.host]).exits(0).egress("web"), ["sent"]);
}

#[test]
fn an_html_page_is_decoded_and_sent_to_the_model_as_markdown() {
    let site = Site::serving(
        "text/html; charset=iso-8859-1",
        b"<script>hidden()</script><h1>Caf\xE9</h1><a href=\"/a\">link</a>".to_vec(),
    );
    let world = World::new([fetch(&site.url("/"))]);
    world.run(&["--allow-host", &site.host]).exits(0);
    assert_has(&world.model.results()[0], ">\n# Café\n\n[link](/a)\n</untrusted-");
}

#[test]
fn a_deny_rule_beats_an_allow_rule() {
    let site = Site::serving("text/plain", "");
    let world = World::new([fetch(&site.url("/"))]);
    let run = world
        .configure(json!({"policy": {"allow_hosts": [site.host], "deny_hosts": [site.host]}}))
        .run(&[])
        .exits(3);
    assert_eq!(run.outcomes(), ["refused"]);
    assert!(site.requests().is_empty());
}

#[test]
fn a_url_in_the_users_message_is_allowed_only_exactly_as_typed() {
    let site = Site::serving("text/plain", "page");
    let world = World::new([
        fetch(&site.url("/doc")),
        fetch(&site.url("/doc?data=1")),
        fetch(&site.url("/piped")),
    ]);
    let run = world
        .piped(&["-p", "--json", &format!("read ({}).", site.url("/doc"))], site.url("/piped"));
    assert_eq!(run.outcomes(), ["ok", "denied", "denied"]);
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn a_redirect_to_another_origin_needs_its_own_rule() {
    let target = Site::serving("text/plain", "arrived");
    let first = Site::redirecting(302, target.url("/"));
    let world = World::new([fetch(&first.url("/")), say("done"), fetch(&first.url("/"))]);
    world.configure(json!({"policy": {"allow_hosts": [first.host]}}));
    assert_eq!(world.run(&[]).outcomes(), ["denied"]);
    assert!(target.requests().is_empty());
    assert_eq!(world.run(&["--allow-host", &target.host]).egress("web"), ["sent"; 2]);
    assert_has(&world.model.results()[0], "arrived");
}

#[test]
fn a_redirect_to_a_file_or_in_a_loop_fails() {
    for location in ["file:///x", "/again"] {
        let site = Site::redirecting(302, location.into());
        let world = World::new([fetch(&site.url("/"))]);
        world.configure(json!({"policy": {"allow_hosts": [site.host]}}));
        assert_eq!(world.run(&[]).outcomes(), ["failed"], "{location}");
    }
}

#[test]
fn fetching_an_unusable_page_fails_with_the_reason() {
    let sites = [
        (Site::new(|_, socket| respond(socket, 404, "", "gone")), "HTTP 404"),
        (Site::serving("image/png", b"\x89PNG\0\0".to_vec()), "not text (image/png"),
        (Site::serving("text/plain", vec![b'x'; 6 << 20]), "limit of 5 MiB"),
        (Site::serving("text/html", "<div>".repeat(200_000)), "nests more than"),
        (Site::serving("text/html", "<path>".repeat(200_000)), "nests more than"),
        (Site::serving("text/html", "<li><dd>".repeat(50_000)), "nests more than"),
        (Site::serving("text/html", "<svg><div></svg>".repeat(2500)), "cannot be read"),
    ];
    let world = World::new(sites.iter().map(|(site, _)| fetch(&site.url("/"))));
    assert_eq!(world.run(&["--allow-host", "127.0.0.1"]).exits(0).outcomes(), ["failed"; 7]);
    for (result, (_, cause)) in world.model.results().iter().zip(&sites) {
        assert_has(result, cause);
    }
}

/// Fetches `url` with `*.example.test` allowed. Returns the run and what the user's proxy was asked for.
fn fetch_through_a_proxy(url: &str) -> (world::Run, Vec<String>) {
    let proxy = Site::serving("text/plain", "via proxy");
    let world = World::new([fetch(url)]).with_env("HTTP_PROXY", &proxy.url(""));
    let run = world.run(&["--allow-host", "*.example.test"]);
    (run, proxy.requests().into_iter().map(|request| request.target).collect())
}

#[test]
fn the_users_proxy_is_used_for_everything_except_loopback() {
    let (run, proxied) = fetch_through_a_proxy("http://docs.example.test/a");
    assert_eq!(run.outcomes(), ["ok"]);
    // The model is on loopback, so its requests are not in the list.
    assert_eq!(proxied, ["http://docs.example.test/a"]);
}

#[test]
fn a_wildcard_for_subdomains_does_not_allow_the_domain_itself() {
    let (run, proxied) = fetch_through_a_proxy("http://example.test/b");
    assert_eq!(run.outcomes(), ["denied"]);
    assert!(proxied.is_empty());
}

#[test]
fn a_model_key_never_follows_a_redirect() {
    let elsewhere = Site::serving("text/plain", "");
    let location = format!("location: {}\r\n", elsewhere.url("/v1/chat/completions")).leak();
    assert_has(
        World::new([Step::Status(307, location, "")]).run(&[]).exits(1).stderr,
        "Correct its `url`",
    );
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn under_airgap_weir_connects_only_to_a_model_on_loopback() {
    let site = Site::serving("text/plain", "");
    let attempts = [
        ("web_fetch", json!({"url": site.url("/")})),
        ("mcp_web_echo", json!({})),
        ("mcp_local_echo", json!({})),
        ("run_shell", json!({"command": "touch ran", "access": "host"})),
    ];
    let world = World::new([calls(&attempts)]);
    world
        .serve(json!({"web": {"url": site.url("/mcp")}, "local": stdio(&world, ["stdio", "old"])}));
    let run = world.run(&["--airgap", "--yolo", "--allow-host", &site.host]).exits(3);
    assert_eq!(run.outcomes(), ["refused", "refused", "refused", "denied"]);
    assert_eq!(
        [run.egress("model"), run.egress("web"), run.egress("mcp")],
        [vec!["local"; 2], vec!["blocked"], vec!["blocked"; 2]]
    );
    assert!(site.requests().is_empty() && !world.read(LOG).contains("call") && !world.has("ran"));
}

#[test]
fn under_airgap_a_remote_model_is_blocked() {
    let proxy = Site::serving("text/plain", "");
    let world = World::new([]).with_env("HTTP_PROXY", &proxy.url(""));
    world.write("../weir/config.yaml", "model: far/m\nproviders: {far: {url: 'http://model.example.test/v1'}}\npolicy: {airgap: true}");
    let run = world.run(&[]).exits(1);
    assert_has(&run.stderr, "model.example.test was blocked: airgap is on");
    assert_eq!(run.egress("model"), ["blocked"]);
    assert!(proxy.requests().is_empty());
}
