//! Reads the system's clipboard, through the program that the desktop has for that.

use std::{env, io, process::Stdio, time::Duration};

use tokio::io::AsyncReadExt;

use super::programs::{find_program, trusted_command};
use crate::{text, types::Image};

const TIME_LIMIT: Duration = Duration::from_secs(5);
/// It leaves room for the largest image in hexadecimal, which is how a Mac gives it.
const MAX_OUTPUT_BYTES: u64 = 8_000_000;
const MAX_ERROR_BYTES: u64 = 1000;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
const TEXT_TYPES: [&str; 4] = ["text/plain;charset=utf-8", "UTF8_STRING", "text/plain", "STRING"];

/// What the clipboard holds. If it has both, it is the image.
pub enum ClipboardContent {
    Image(Image),
    Text(String),
}

/// A program that lists the types in which the clipboard is offered, and gives it in one of them.
struct ClipboardProgram {
    name: &'static str,
    to_list_types: &'static [&'static str],
    /// The arguments that come before the type.
    to_read: &'static [&'static str],
}

const WL_PASTE: ClipboardProgram = ClipboardProgram {
    name: "wl-paste",
    to_list_types: &["--list-types"],
    to_read: &["--no-newline", "--type"],
};
const XCLIP: ClipboardProgram = ClipboardProgram {
    name: "xclip",
    to_list_types: &["-selection", "clipboard", "-o", "-t", "TARGETS"],
    to_read: &["-selection", "clipboard", "-o", "-t"],
};

/// Whether the user's terminal is on another machine.
pub fn is_over_ssh() -> bool {
    is_set("SSH_CONNECTION") || is_set("SSH_TTY")
}

fn is_set(variable: &str) -> bool {
    env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// Reads the clipboard. An error says why it cannot, and what to do instead.
pub async fn read_clipboard() -> io::Result<ClipboardContent> {
    let is_wayland = is_set("WAYLAND_DISPLAY");
    // A display that is forwarded brings the user's clipboard along.
    if is_over_ssh() && (cfg!(target_os = "macos") || !is_wayland && !is_set("DISPLAY")) {
        return Err(io::Error::other(
            "over SSH, weir cannot reach your clipboard. Paste text with your terminal's own key, \
             or copy an image to this machine and type its path.",
        ));
    }
    if cfg!(target_os = "macos") {
        return read_on_a_mac().await;
    }
    let programs = if is_wayland { [WL_PASTE, XCLIP] } else { [XCLIP, WL_PASTE] };
    match programs.iter().find(|program| find_program(program.name).is_ok()) {
        Some(program) => program.read().await,
        None => Err(io::Error::other(
            "there is no program to read the clipboard with. Install wl-clipboard (Wayland) or \
             xclip (X11), or type the image's path.",
        )),
    }
}

impl ClipboardProgram {
    async fn read(&self) -> io::Result<ClipboardContent> {
        let listing = run(self.name, self.to_list_types).await?;
        let listing = text::decode(&listing);
        let is_offered = |wanted: &&str| listing.lines().any(|offered| offered == *wanted);
        let Some(chosen) = IMAGE_TYPES.into_iter().chain(TEXT_TYPES).find(is_offered) else {
            return Err(nothing_to_paste());
        };
        let bytes = run(self.name, &[self.to_read, &[chosen]].concat()).await?;
        if IMAGE_TYPES.contains(&chosen) { as_image(&bytes) } else { as_text(&bytes) }
    }
}

async fn read_on_a_mac() -> io::Result<ClipboardContent> {
    // It prints `«data PNGf89504E…»`, or nothing if there is no image.
    let script = "try\nthe clipboard as «class PNGf»\nend try";
    let printed = run("osascript", &["-e", script]).await?;
    let printed = text::decode(&printed);
    let Some((_, digits)) = printed.split_once("data PNGf") else {
        return as_text(&run("pbpaste", &[]).await?);
    };
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    as_image(&Vec::from_iter(digits.as_bytes().chunks(2).map_while(byte)))
}

fn as_image(bytes: &[u8]) -> io::Result<ClipboardContent> {
    if bytes.len() > Image::MAX_BYTES {
        let [size, limit] = [bytes.len(), Image::MAX_BYTES].map(|size| text::size(size as u64));
        let problem = format!("the image has {size}, and models take {limit}. Copy a smaller one.");
        return Err(io::Error::other(problem));
    }
    Image::new(bytes).map(ClipboardContent::Image).ok_or_else(nothing_to_paste)
}

fn as_text(bytes: &[u8]) -> io::Result<ClipboardContent> {
    if bytes.is_empty() {
        return Err(nothing_to_paste());
    }
    Ok(ClipboardContent::Text(text::decode(bytes).into_owned()))
}

fn nothing_to_paste() -> io::Error {
    io::Error::other("the clipboard has no text, and no PNG, JPEG, GIF or WebP image.")
}

/// Runs a program within the limits, and returns its output.
async fn run(name: &str, arguments: &[&str]) -> io::Result<Vec<u8>> {
    let mut command = tokio::process::Command::from(trusted_command(name)?);
    command.args(arguments).current_dir("/").process_group(0).kill_on_drop(true);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = command.spawn()?;
    let mut stdout = child.stdout.take().expect("it is piped").take(MAX_OUTPUT_BYTES + 1);
    let mut stderr = child.stderr.take().expect("it is piped").take(MAX_ERROR_BYTES);
    let collect = async {
        let mut output = Vec::new();
        if stdout.read_to_end(&mut output).await? as u64 > MAX_OUTPUT_BYTES {
            let limit = text::size(MAX_OUTPUT_BYTES);
            return Err(io::Error::other(format!("the clipboard holds over {limit}. Copy less.")));
        }
        if child.wait().await?.success() {
            return Ok(output);
        }
        let mut complaint = Vec::new();
        stderr.read_to_end(&mut complaint).await?;
        Err(io::Error::other(format!("{name} failed. {}", text::decode(&complaint).trim())))
    };
    let too_slow = format!("{name} gave no answer in {}.", text::seconds(TIME_LIMIT));
    tokio::time::timeout(TIME_LIMIT, collect).await.map_err(|_| io::Error::other(too_slow))?
}
