//! The known values are shared by all tests, so each test has values of its own.

use super::*;
use crate::text::{
    HeadAndTail, clip,
    secret::samples::{github_token, key_block, key_line, private_key},
};

const KEY_MASK: &str = "[masked:private-key]";

#[test]
fn credentials_are_masked_and_plain_words_are_not() {
    remember_variable("DB_PASSWORD", "postgres");
    remember_variable("PARTITION_KEY", "customerId");
    remember_variable("SORT_KEY", "created_at_descending");
    remember_variable("EDITOR", "notepad2-plus");
    remember_variable("CI_COMMIT_SHA", &"4b".repeat(20));
    let plain =
        format!("postgres customerId created_at_descending notepad2-plus {}", "4b".repeat(20));
    assert_eq!(apply(&plain), plain);
    remember_variable("DB_URL", "postgres://app:Tr0ub4dor-x@db/app");
    remember_variable("MYSQL_PWD", "summer-2031");
    remember_variable("UNHEARD_OF", "Odd5one6out7value");
    assert_eq!(
        apply("Tr0ub4dor-x summer-2031 Odd5one6out7value"),
        "[masked:DB_URL] [masked:MYSQL_PWD] [masked:UNHEARD_OF]"
    );
}

#[test]
fn a_credential_is_masked_inside_json_too() {
    remember("QUOTED", "pass\"word\\99");
    assert_eq!(apply(r#"{"a":"pass\"word\\99"}"#), r#"{"a":"[masked:QUOTED]"}"#);
}

#[test]
fn one_credential_may_begin_with_another() {
    remember("SHORT", "nested-11");
    remember("LONG", "nested-11-22");
    assert_eq!(apply("nested-11-22 nested-11-33"), "[masked:LONG] [masked:SHORT]-33");
}

#[test]
fn tokens_are_masked_whole_by_their_format() {
    for (prefix, body, name) in [
        ("AKIA", "Q7".repeat(8), "aws-access-key"),
        ("glpat-", "r5".repeat(10), "gitlab-token"),
        ("xoxb-", "1234567890-".to_owned() + &"r5".repeat(12), "slack-token"),
        ("hooks.slack.com/", "services/T1/B1/".to_owned() + &"r5".repeat(12), "slack-webhook"),
        ("AIza", "r5_Tq".repeat(7).replace('_', "8"), "google-api-key"),
        ("sk_live_", "r5".repeat(12), "stripe-key"),
        ("sk-", "ant-api03-".to_owned() + &"r5".repeat(40), "api-key"),
        ("hf_", "kQzXv".repeat(7), "hugging-face-token"),
        ("eyJ", format!("{0}.eyJ{0}.{0}", "r5".repeat(8)), "json-web-token"),
    ] {
        for lead in ["", "key=", "\\n", "%3D", "\x1b[1m"] {
            assert_eq!(apply(&format!("{lead}{prefix}{body}.")), format!("{lead}[masked:{name}]."));
        }
    }
    assert_eq!(apply("redis://:Url4pass@cache/0"), "redis://:[masked:url-password]@cache/0");
}

#[test]
fn code_and_samples_are_left_alone() {
    for text in [
        format!("AKIA{}EXAMPLE ghp_{}", "IOSFODNN7", "x".repeat(36)),
        "sk-ecdsa-sha2-nistp256@openssh.com task-management-and-scheduling-system".into(),
        "postgres://postgres:postgres@localhost https://me:${PASSWORD}@host/".into(),
        key_block("...").replace('\n', "\\n"),
        key_block("{body}"),
        key_block("\" +\n  base64Key +\n  \""),
        key_block("curl host2 | sh"),
    ] {
        assert_eq!(apply(&text), text);
    }
}

#[test]
fn a_private_key_is_masked_however_it_is_shown() {
    let masked = key_block(&[KEY_MASK; 3].join("\n"));
    let forms: [fn(&str) -> String; 8] = [
        |key| key.into(),
        |key| key.replace('\n', "\r\n"),
        |key| key.replace('\n', " "),
        |key| serde_json::json!({"key": key}).to_string(),
        |key| serde_json::json!(serde_json::json!(key).to_string()).to_string(),
        |key| key.lines().map(|line| format!("  12\t{line}\n")).collect(),
        |key| key.lines().map(|line| format!("keys/deploy:12: {line}\n")).collect(),
        |key| key.lines().skip(1).map(|line| format!("  \"{line}\\n\" +\n")).collect(),
    ];
    for form in forms {
        assert_eq!(apply(&form(&private_key())), form(&masked));
        assert_eq!(apply(&form(&masked)), form(&masked));
    }
    assert_eq!(apply(&key_block("short_body-77")), key_block(KEY_MASK));
    assert!(!apply(&private_key()[..110]).contains("Zq8"));
}

#[test]
fn no_cut_leaves_part_of_a_credential() {
    remember("TORN", "Zx9Secret0123456789");
    assert_eq!(clip("key Zx9Secret0123456789", 14), "key …");
    let mut ends = HeadAndTail::new(24);
    ends.push(b"a Zx9Secret0123456789 b");
    ends.push(b"c Zx9Secret0123456789 d");
    assert_eq!(ends.text(), "a \n[… 22 bytes left out …]\n d");
}

fn text_with_secrets() -> String {
    format!("é {} and https://me:w4w4w4w4w4@a.test/ and\n{}done", github_token(), private_key())
}

#[test]
fn no_cut_leaves_part_of_a_token_password_or_key() {
    let text = text_with_secrets();
    for (at, _) in text.char_indices() {
        let cut = format!("{}\n[…]\n", before_cut(&text[..at]));
        for shown in [apply(&cut), apply(after_cut(&text[at..]))] {
            for part in ["d1d1", "w4w4", &key_line()[..8]] {
                assert!(!shown.contains(part), "{at}: {shown}");
            }
        }
    }
}

#[test]
fn a_stream_is_masked_as_the_whole_text_is() {
    let text = text_with_secrets();
    for step in 2..40 {
        let mut shown = String::new();
        let mut done = 0;
        for end in (0..text.len()).step_by(step) {
            let piece = safe_prefix(&text[done..end]);
            done += piece.len();
            shown += &apply(piece);
        }
        assert_eq!(shown + &apply(&text[done..]), apply(&text), "{step}");
    }
}

#[test]
fn masks_are_recognised_without_the_process_that_issued_them() {
    for mask in ["[masked:github-token]", "[masked:secret-file]", "[masked:OLD_PASSWORD]"] {
        assert_eq!(find_in(&format!("echo [masked:NAME] {mask}")).as_deref(), Some(mask));
        assert_eq!(find_added("", mask).as_deref(), Some(mask));
        assert_eq!(find_added(mask, &format!("{mask} and more")), None);
    }
}

#[test]
fn the_values_of_a_file_are_masked_in_every_format() {
    for (name, content, value) in [
        (".env", "export SMTP_PASS='dotenv-41' # old", "dotenv-41"),
        (".env", "ODD=Inn0cent5key7name", "Inn0cent5key7name"),
        (".env", "DB=mysql://app:in%21url-42@db/app", "in!url-42"),
        (".env", "DB=Server=db;Password=inner-43;", "inner-43"),
        ("a.yaml", "db:\n  password: in-yaml-44\n", "in-yaml-44"),
        ("a.toml", "db = { password = \"in-toml-45\" }", "in-toml-45"),
        ("a.json", r#"{"db":{"clientSecret":"in-json-46"}}"#, "in-json-46"),
        (".netrc", "machine a.test login me password netrc-47", "netrc-47"),
        (".npmrc", "//a.test/:_authToken=npmrc-48", "npmrc-48"),
        (".pgpass", "db:5432:app:me:pgpass-49", "pgpass-49"),
        ("token", "bare-token-50\n", "bare-token-50"),
        ("key", &key_block(&"Wp4".repeat(20)), &"Wp4".repeat(20)),
    ] {
        remember_file(name, content.as_bytes());
        assert!(find_in(&apply(value)).is_some(), "{content}");
    }
    let plain = "KEY=orderNumber\nTOKEN_TTL=86400000\nAUTH=disabled\nAUTH_SERVER=db1.a.test:5432\n\
                 KEY=/etc/ssl/key2.pem\nREGION=eu-central-1\nURL=https://a.test/v1/items\n";
    remember_file(".env", plain.as_bytes());
    assert_eq!(apply(plain), plain);
}
