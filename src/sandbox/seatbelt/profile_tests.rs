//! These tests check the text that is generated, so they run on any system. They cannot show that
//! macOS accepts it.

use std::{ffi::OsStr, os::unix::ffi::OsStrExt};

use super::*;

fn paths(paths: &[&str]) -> Vec<PathBuf> {
    paths.iter().map(PathBuf::from).collect()
}

fn typical_rules() -> ProfileRules {
    ProfileRules {
        readable: paths(&["/ann/.cargo", "/ann/.cargo/bin", "/ann/state/skills"]),
        writable: paths(&["/ann/shop", "/ann/state/tmp"]),
        projects: paths(&["/ann/shop"]),
        protected_names: vec![".git"],
        pinned: paths(&["/ann/shop/.git"]),
        unwritable: paths(&["/ann/shop/.git/hooks", "/ann/.zshrc"]),
        hidden: paths(&[
            "/ann/.ssh",
            "/ann/shop/api/config/.env",
            "/ann/state",
            "/ann/state/tmp/key",
        ]),
        proxy_port: Some(4100),
        socket_folder: Some(PathBuf::from("/ann/state/tmp")),
    }
}

/// Splits a profile into its rules, each on one line and without comments. It fails on unbalanced
/// parentheses.
fn rules_in(text: &str) -> Vec<String> {
    let mut rules = Vec::new();
    let mut rule = String::new();
    let mut depth = 0_u32;
    for line in
        text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with(';'))
    {
        assert_eq!(line.matches('"').count() % 2, 0, "{line}");
        for character in line.split('"').step_by(2).flat_map(str::chars) {
            match character {
                '(' => depth += 1,
                ')' => depth = depth.checked_sub(1).expect("a parenthesis closes nothing"),
                _ => assert!(depth > 0, "text outside a rule: {line}"),
            }
        }
        rule.push_str(line);
        if depth == 0 {
            rules.push(std::mem::take(&mut rule));
        } else {
            rule.push(' ');
        }
    }
    assert_eq!(depth, 0, "a parenthesis is left open");
    rules
}

/// The rules between the two fixed parts, with each parameter replaced by its path.
fn generated_rules(rules: &ProfileRules) -> Vec<String> {
    let profile = SeatbeltProfile::new(rules);
    let mut text =
        profile.text.strip_prefix(BASE).unwrap().strip_suffix(FINAL_DENIALS).unwrap().to_owned();
    for (name, path) in &profile.parameters {
        text = text.replace(&format!("(param \"{name}\")"), path.to_str().unwrap());
    }
    rules_in(&text)
}

#[track_caller]
fn assert_has_rule(rules: &ProfileRules, action: &str, filters: &str) {
    let generated = generated_rules(rules);
    assert!(generated.contains(&format!("({action} {filters})")), "{generated:#?}");
}

fn parameters_used_in(text: &str) -> BTreeSet<&str> {
    text.split("(param \"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
}

#[test]
fn everything_is_denied_by_default_and_denials_come_last() {
    let all_rules = rules_in(&SeatbeltProfile::new(&typical_rules()).text);
    assert_eq!(all_rules[..2], ["(version 1)", "(deny default)"]);
    assert_eq!(all_rules.last().unwrap(), "(deny system-fcntl (fcntl-command 80 110))");

    let after_base = &all_rules[rules_in(BASE).len()..];
    let first_denial = after_base.iter().position(|rule| rule.starts_with("(deny ")).unwrap();
    assert!(first_denial > 0);
    assert!(after_base[first_denial..].iter().all(|rule| rule.starts_with("(deny ")));
}

#[test]
fn empty_lists_give_no_rule_that_would_match_everything() {
    assert_eq!(generated_rules(&ProfileRules::default()), [""; 0]);
    let without_names = ProfileRules { protected_names: Vec::new(), ..typical_rules() };
    assert!(!generated_rules(&without_names).concat().contains("require-any"));
}

#[test]
fn paths_are_passed_unchanged_and_never_reach_the_text() {
    let folder = Path::new(OsStr::from_bytes(b"/odd\"))\n(allow default);\\=\xff"));
    let rules = ProfileRules {
        readable: vec![folder.join("odd-readable")],
        writable: vec![folder.to_owned()],
        projects: vec![folder.to_owned()],
        protected_names: vec![".git"],
        pinned: vec![folder.join("odd-pinned")],
        unwritable: vec![folder.join("odd-parent/odd-unwritable")],
        hidden: vec![folder.join("odd-hidden")],
        proxy_port: None,
        socket_folder: Some(folder.join("odd-sockets")),
    };
    let profile = SeatbeltProfile::new(&rules);
    assert!(!profile.text.contains("odd"));
    assert!(!rules_in(&profile.text).concat().contains("allow default"));

    let arguments = profile.arguments();
    assert_eq!(arguments[..2], ["-p", profile.text.as_str()]);
    assert_eq!(arguments[2].as_bytes(), [b"-DP0=", folder.as_os_str().as_bytes()].concat());
    assert_eq!(arguments[2 + profile.parameters.len()..], ["--"]);
}

#[test]
fn each_parameter_is_defined_once_and_used() {
    let profile = SeatbeltProfile::new(&typical_rules());
    let defined: BTreeSet<&str> =
        profile.parameters.iter().map(|(name, _)| name.as_str()).collect();
    assert_eq!(defined.len(), profile.parameters.len());
    assert_eq!(defined, parameters_used_in(&profile.text));
}

#[test]
fn only_writable_paths_may_be_changed_or_linked() {
    let rules = typical_rules();
    assert!(rules_in(BASE).contains(&"(deny file-link file-clone)".to_owned()));
    assert_has_rule(
        &rules,
        "allow file-write* file-link",
        "(subpath /ann/shop) (subpath /ann/state/tmp)",
    );
    assert_has_rule(&rules, "deny file-write* file-link", "(subpath /ann/shop/.git/hooks)");
    assert_has_rule(
        &rules,
        ALLOW_READING,
        "(subpath /ann/.cargo) (subpath /ann/shop) (subpath /ann/state/skills) (subpath /ann/state/tmp)",
    );
}

#[test]
fn an_exception_to_a_hidden_folder_gives_only_what_was_granted() {
    let rules = typical_rules();
    let skills = "(require-not (subpath /ann/state/skills))";
    let temporary = "(require-not (subpath /ann/state/tmp))";
    assert_has_rule(
        &rules,
        DENY_READING,
        &format!("(require-all (subpath /ann/state) {skills} {temporary})"),
    );
    assert_has_rule(
        &rules,
        DENY_CHANGING,
        &format!("(require-all (subpath /ann/state) {temporary})"),
    );

    let within_writable = "(subpath /ann/shop/api/config/.env) (subpath /ann/state/tmp/key)";
    assert_has_rule(&rules, DENY_READING, &format!("(subpath /ann/.ssh) {within_writable}"));
    assert_has_rule(&rules, DENY_CHANGING, within_writable);
}

#[test]
fn neither_a_hidden_folder_itself_nor_its_neighbor_is_an_exception() {
    let rules = ProfileRules {
        writable: paths(&["/a/b", "/a/b-c", "/a/bc"]),
        hidden: paths(&["/a/b"]),
        ..ProfileRules::default()
    };
    assert_has_rule(&rules, DENY_READING, "(subpath /a/b)");
    assert_has_rule(&rules, DENY_CHANGING, "(subpath /a/b)");
}

#[test]
fn an_unwritable_folder_overrides_a_writable_one_inside_it() {
    let rules = ProfileRules {
        writable: paths(&["/a/b"]),
        unwritable: paths(&["/a"]),
        ..ProfileRules::default()
    };
    assert_has_rule(&rules, DENY_CHANGING, "(subpath /a)");
}

#[test]
fn the_folders_above_a_restricted_path_stay_in_place() {
    let rules = ProfileRules {
        writable: paths(&["/p", "/p/w/x"]),
        pinned: paths(&["/p/r/.git"]),
        unwritable: paths(&["/p/u/v"]),
        hidden: paths(&["/p/h/i/j", "/elsewhere/key"]),
        ..ProfileRules::default()
    };
    let fixed = ["/p", "/p/h", "/p/h/i", "/p/h/i/j", "/p/r", "/p/u", "/p/u/v", "/p/w"];
    let filters = fixed.map(|path| format!("(literal {path})")).join(" ");
    assert_has_rule(&rules, "deny file-write-create file-write-unlink", &filters);
    assert_has_rule(
        &rules,
        "deny file-write-unlink",
        "(literal /p) (literal /p/r/.git) (literal /p/w/x)",
    );
    assert_has_rule(
        &rules,
        "deny file-write-create",
        "(require-all (literal /p/w/x) (vnode-type SYMLINK))",
    );
}

#[test]
fn protected_names_apply_in_a_project_and_again_inside_a_pinned_folder() {
    let rules = typical_rules();
    let names_below = |skipped: &str| {
        let packages = "[nN][oO][dD][eE]_[mM][oO][dD][uU][lL][eE]([sS]|\u{17f})";
        format!(
            r#"(require-any (regex #"^{skipped}(/[^/]+)*/\.[gG][iI][tT](/|$)")) (require-not (regex #"^{skipped}(/[^/]+)*/{packages}(/|$)"))"#
        )
    };
    let project = "(subpath /ann/shop) (require-not (subpath /ann/shop/.git))";
    assert_has_rule(
        &rules,
        DENY_CHANGING,
        &format!("(require-all {project} {})", names_below("/[^/]+/[^/]+")),
    );
    let pinned = "(subpath /ann/shop/.git)";
    assert_has_rule(
        &rules,
        DENY_CHANGING,
        &format!("(require-all {pinned} {})", names_below("/[^/]+/[^/]+/[^/]+")),
    );
}

#[test]
fn a_name_matches_in_every_spelling_and_cannot_end_its_pattern() {
    let root = Path::new("/");
    assert_eq!(pattern_for_name_below(root, ".Js"), "^(/[^/]+)*/\\.[jJ]([sS]|\u{17f})(/|$)");
    assert_eq!(pattern_for_name_below(root, "1\"2"), "^(/[^/]+)*/1[^/]+2(/|$)");
}

#[test]
fn the_proxy_and_the_socket_folder_are_the_only_ways_out() {
    let network_rules = |rules: &ProfileRules| -> Vec<String> {
        generated_rules(rules).into_iter().filter(|rule| rule.contains("network")).collect()
    };
    let expected = [
        "(allow network-outbound (remote tcp \"localhost:4100\"))",
        "(allow network-bind network-inbound (local unix-socket (subpath /ann/state/tmp)))",
        "(allow network-outbound (remote unix-socket (subpath /ann/state/tmp)))",
    ];
    assert_eq!(network_rules(&typical_rules()), expected);
    assert_eq!(network_rules(&ProfileRules { proxy_port: None, ..typical_rules() }), expected[1..]);
    assert!(!rules_in(BASE).concat().contains("network"));
}

#[test]
fn the_only_mach_service_looks_up_users() {
    let mut rules = rules_in(&SeatbeltProfile::new(&typical_rules()).text);
    rules.retain(|rule| rule.starts_with("(allow") && rule.contains("mach-"));
    assert_eq!(
        rules,
        ["(allow mach-lookup (global-name \"com.apple.system.opendirectoryd.libinfo\"))"]
    );
}

#[test]
fn other_processes_and_terminals_are_out_of_reach() {
    let base = rules_in(BASE);
    assert!(base.contains(&"(deny process-info*)".to_owned()));
    for rule in base.iter().filter(|rule| rule.starts_with("(allow")) {
        if rule.contains("signal") || rule.contains("process-info") {
            assert!(rule.ends_with(" (target self) (target same-sandbox))"), "{rule}");
        }
        if rule.contains("/dev/tty") {
            assert!(rule.contains("(extension \"com.apple.sandbox.pty\")"), "{rule}");
        }
        for rest in rule.split("(sysctl-name-prefix \"").skip(1) {
            assert!(!"kern.procargs2".starts_with(rest.split('"').next().unwrap()), "{rest}");
        }
    }
}

#[test]
fn thousands_of_paths_are_split_into_rules_and_fit_in_the_arguments() {
    let mut rules = typical_rules();
    for number in 0..3000 {
        rules
            .hidden
            .push(format!("/ann/shop/packages/a-package-with-a-long-name-{number}/.env").into());
    }
    let profile = SeatbeltProfile::new(&rules);
    let lengths: BTreeMap<&str, usize> =
        profile.parameters.iter().map(|(name, path)| (name.as_str(), path.len())).collect();
    let mut hidden_from_reading = BTreeSet::new();
    let all_rules = rules_in(&profile.text);
    for rule in &all_rules {
        let used = parameters_used_in(rule);
        assert!(used.iter().map(|name| lengths[name]).sum::<usize>() <= MAX_PATH_BYTES_PER_RULE);
        if rule.contains(DENY_READING) {
            hidden_from_reading.extend(used);
        }
    }
    for (name, path) in &profile.parameters {
        assert!(!path.as_bytes().ends_with(b".env") || hidden_from_reading.contains(name.as_str()));
    }
    // macOS allows 1 MiB, and counts a terminator and a pointer for each argument.
    let size: usize = profile.arguments().iter().map(|argument| argument.len() + 9).sum();
    assert!(size < 900_000, "{size}");
}

#[test]
fn the_profile_without_network_also_stops_name_lookups() {
    let profile = without_network();
    let rules = rules_in(&profile.text);
    assert_eq!(rules[..3], ["(version 1)", "(allow default)", "(deny network*)"]);
    assert!(rules[3..].iter().all(|rule| rule.starts_with("(deny")));
    for resolver in ["lsopen", "com.apple.dnssd"] {
        assert!(rules.iter().any(|rule| rule.starts_with("(deny") && rule.contains(resolver)));
    }
    assert_eq!(profile.arguments(), ["-p", profile.text.as_str(), "--"]);
}

#[test]
fn the_caches_among_protected_packages_stay_writable() {
    let rules = ProfileRules { unwritable: paths(&["/ann/shop/node_modules"]), ..typical_rules() };
    let generated = generated_rules(&rules);
    let denial = generated.iter().find(|rule| rule.contains("(subpath /ann/shop/node_modules)"));
    assert!(denial.unwrap().contains("(require-not (subpath /ann/shop/node_modules/.vite))"));
}
