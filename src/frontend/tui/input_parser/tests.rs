use super::*;
use crate::config::Key;

/// Returns what the `reads` amount to, as words. An empty read stands for a long silence.
fn parse(reads: &[&[u8]]) -> String {
    let mut parser = InputParser::default();
    for read in reads.iter().chain([&&b""[..]]) {
        if !read.is_empty() {
            parser.push(read);
        } else if parser.unfinished().is_some() {
            parser.stop_waiting();
        }
    }
    let words = parser.received.iter().map(|received| match received {
        Received::Key(key) => Key::from(*key).to_string(),
        Received::Paste(text) => format!("paste({text})"),
        Received::Reply(reply) => format!("{reply:?}"),
    });
    Vec::from_iter(words).join(" ")
}

/// Checks that `sent` means `expected`, wherever it is cut in two, and also byte by byte.
#[track_caller]
fn assert_means(sent: &str, expected: &str) {
    for cut in 0..sent.len() {
        let (first, second) = sent.as_bytes().split_at(cut);
        assert_eq!(parse(&[first, second]), expected, "{sent:?} cut at {cut}");
    }
    assert_eq!(parse(&Vec::from_iter(sent.as_bytes().chunks(1))), expected, "{sent:?}");
}

#[test]
fn keys_are_the_same_however_they_are_split() {
    assert_means("aЯ日\r\n\t\x7f", "a Я 日 Enter Ctrl+J Tab Backspace");
    assert_means("\x1b[A\x1bOB\x1b[1;5C\x1b[3~\x1b[Z", "↑ ↓ Ctrl+→ Delete Shift+Tab");
    assert_means("\x1b\r\x1bb\x1bOP\x1b[[B\x1b[24~", "Alt+Enter Alt+B F1 F2 F12");
    assert_means(
        "\x1b[13;2u\x1b[27;2;13~\x1b[57414u\x1b[9;2u",
        "Shift+Enter Shift+Enter Enter Shift+Tab",
    );
    assert_means("\x1b[44:60;4u\x1b[97;2u", "Alt+< A");
}

#[test]
fn a_doubled_escape_is_alt_before_a_key_sequence_and_otherwise_esc() {
    assert_means("\x1b\x1b[A\x1b\x1bOD", "Alt+↑ Alt+←");
    assert_means("\x1b\x1b", "Esc Esc");
    assert_means("\x1b\x1b\x1b", "Esc Esc Esc");
    assert_means("\x1b\x1b[?62c", "Esc DeviceAttributes");
    assert_means("\x1b\x1b[200~a\x1b[201~", "Esc paste(a)");
    assert_means("\x1b\x03", "Esc Ctrl+C");
}

#[test]
fn a_control_key_is_the_same_in_any_layout() {
    for sent in [
        "1089::99;5u",
        "1089;5u",
        "1057;69u",
        "968;5u",
        "1489;5u",
        "99;69u",
        "67;5u",
        "3649::99;5u",
        "27;5;1089~",
    ] {
        assert_means(&format!("\x1b[{sent}"), "Ctrl+C");
    }
    assert_means("\x1b[1110;5u\x1bи", "Ctrl+S Alt+B");
}

#[test]
fn a_latin_layout_keeps_its_own_letters() {
    assert_means("\x1b[106::99;5u", "Ctrl+J");
}

#[test]
fn a_released_key_and_a_key_without_a_meaning_are_dropped() {
    assert_means("\x1b[99;5:3u\x1b[57441u\x1b[I\x1b[12;40Rx", "x");
}

#[test]
fn replies_are_never_keys() {
    assert_means("\x1b]11;rgb:ffff/8080/0000\x1b\\x", "Background([255, 128, 0]) x");
    assert_means("\x1b]11;rgba:f/80/000/ffff\x07x", "Background([255, 128, 0]) x");
    assert_means("\x1b]11;rgb://\x07\x1b]10;rgb:0/0/0\x07", "Other Other");
    assert_means("\x1bP>|term(1)\x1b\\\x1b_Gi=1;OK\x1b\\\x1b[>1;2c", "Other Other Other");
    assert_means("\x1b[?5u\x1b[?62;22c", "KittyKeyboard DeviceAttributes");
}

#[test]
fn the_late_end_of_a_sequence_is_not_typed() {
    assert_eq!(parse(&[b"\x1b", b"", b"[A"]), "Esc ↑");
    assert_eq!(parse(&[b"\x1b", b"", b"]11;rgb", b":0/0/0\x07"]), "Esc Background([0, 0, 0])");
    assert_eq!(parse(&[b"\x1b]11;rgb:0/", b"", b"0/0\x07x"]), "Background([0, 0, 0]) x");
}

#[test]
fn text_after_esc_or_after_half_a_reply_is_typed() {
    assert_eq!(parse(&[b"\x1b", b"", b"[", b"A"]), "Esc [ A");
    assert_eq!(parse(&[b"\x1b", b"", b"[Ah]"]), "Esc [ A h ]");
    assert_eq!(parse(&[b"\x1b", b"", b"ok\r"]), "Esc o k Enter");
    assert_eq!(parse(&[b"\x1b]11;rgb", b"", b"ok"]), "o k");
    assert_means("\x1b]a\x1b[1\r", "Alt+] a Enter");
}

#[test]
fn a_paste_keeps_its_sequences_and_survives_a_silence() {
    assert_means("\x1b[200~a\x1b[A\rb\x1b[201~c", "paste(a\x1b[A\rb) c");
    assert_eq!(parse(&[b"\x1b[200~\x1b", b"", b"b\x1b[201~"]), "paste(\x1bb)");
}

#[test]
fn enter_gets_through_after_any_bytes_and_a_silence() {
    let alphabet = b"\x1b\x1b\x1b[[]OP_\\;:?019~uAG\x07\r\x18\xd1\x81\xff";
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut noise = || Vec::from_iter((0..6).map(|_| *random.choice(alphabet).unwrap()));
        let words = parse(&[&noise(), &noise(), b"", b"\r"]);
        assert!(words.ends_with("Enter"), "seed {seed}: {words}");
    }
}
