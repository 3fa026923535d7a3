//! The boundary: hosts, redirects, proxies and airgap.

use crate::support::{http::respond, servers::LOG, *};

fn fetch(url: &str) -> Step {
    call("web_fetch", json!({"url": url}))
}

#[test]
fn a_host_needs_a_rule_of_its_own_even_with_the_gate_open() {
    let site = Site::serving(
        "text/html; charset=iso-8859-1",
        b"<script>hidden()</script><h1>Caf\xE9</h1><a href=\"/a\">link</a>".to_vec(),
    );
    for flags in [&["--yolo"][..], &["--allow-tool", "web_fetch"], &["--allow-host", "*"]] {
        let run = World::new([fetch(&site.url("/"))]).run(flags).exits(3);
        assert_has(&run.stderr, &format!("--allow-host {}", site.host));
        assert_eq!(run.egress("web"), ["blocked"]);
    }
    assert!(site.requests().is_empty());

    let world = World::new([fetch(&site.url("/"))]);
    assert_eq!(world.run(&["--allow-host", &site.host]).exits(0).egress("web"), ["sent"]);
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
fn a_typed_url_is_allowed_only_as_typed() {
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
fn each_redirect_to_another_origin_is_decided_anew() {
    let target = Site::serving("text/plain", "arrived");
    let (first, to_file, looping) = (
        Site::redirecting(302, target.url("/")),
        Site::redirecting(302, "file:///x".into()),
        Site::redirecting(302, "/again".into()),
    );
    let world = World::new([
        fetch(&first.url("/")),
        fetch(&to_file.url("/")),
        fetch(&looping.url("/")),
        say("done"),
        fetch(&first.url("/")),
    ]);
    world.configure(json!({"policy": {"allow_hosts": [first.host, to_file.host, looping.host]}}));
    assert_eq!(world.run(&[]).outcomes(), ["denied", "failed", "failed"]);
    assert!(target.requests().is_empty());
    assert_eq!(world.run(&["--allow-host", &target.host]).egress("web"), ["sent"; 2]);
    assert_has(&world.model.results()[0], "arrived");
}

#[test]
fn a_page_that_cannot_be_used_says_why() {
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

#[test]
fn the_users_proxy_carries_everything_but_loopback() {
    let proxy = Site::serving("text/plain", "via proxy");
    let world = World::new([fetch("http://docs.example.test/a"), fetch("http://example.test/b")])
        .with_env("HTTP_PROXY", &proxy.url(""));
    assert_eq!(world.run(&["--allow-host", "*.example.test"]).outcomes(), ["ok", "denied"]);
    assert_eq!(
        proxy.requests().iter().map(|request| &*request.target).collect::<Vec<_>>(),
        ["http://docs.example.test/a"]
    );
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
fn under_airgap_only_a_model_on_loopback_is_reached() {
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
fn under_airgap_a_model_off_this_machine_is_blocked() {
    let proxy = Site::serving("text/plain", "");
    let world = World::new([]).with_env("HTTP_PROXY", &proxy.url(""));
    world.write("../weir/config.yaml", "model: far/m\nproviders: {far: {url: 'http://model.example.test/v1'}}\npolicy: {airgap: true}");
    let run = world.run(&[]).exits(1);
    assert_has(&run.stderr, "model.example.test was blocked: airgap is on");
    assert_eq!(run.egress("model"), ["blocked"]);
    assert!(proxy.requests().is_empty());
}
