//! Editing one file. An edit is planned in full before it is shown, and is applied only if the file
//! still has the content that it was planned on.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tokio_util::sync::CancellationToken;

use super::{
    diff, locate,
    read::{binary_file_error, open_regular},
    resolve,
    splice::DecodedFile,
    undo::{ChangeError, Checkpoints, RecordOptions},
};
use crate::{
    sandbox::{self, FileOperation},
    store,
    text::mask,
    types::DiffLine,
};

/// The size of the largest file that can be edited, in bytes.
pub(super) const LARGEST_FILE: u64 = 16 << 20;

/// A planned change to one file, with its complete content before and after.
///
/// Planning writes nothing, so the diff can be shown for approval before [`Edit::apply`].
#[derive(Debug)]
pub struct Edit {
    path: PathBuf,
    /// The old content, or `None` for a new file.
    before: Option<Vec<u8>>,
    after: Vec<u8>,
}

impl Edit {
    /// Plans to replace `old` with `new` in an existing file: everywhere if `all` is set, and
    /// otherwise at its only match.
    pub fn replace(path: &Path, old: &str, new: &str, all: bool) -> io::Result<Self> {
        let before = read_editable(path)?
            .ok_or_else(|| io::Error::other("it does not exist; use write_file to create it"))?;
        let (old, new) = (old.replace("\r\n", "\n"), new.replace("\r\n", "\n"));
        if old.is_empty() {
            let problem = "`old` is empty; give the text to replace, or use write_file";
            return Err(io::Error::other(problem));
        }
        let view = DecodedFile::of(&before);
        let found = locate::replacements(&view.text, &old, &new, all).map_err(io::Error::other)?;
        let after = view.splice(&found).map_err(io::Error::other)?;
        if after == before {
            return Err(io::Error::other("`new` is the same as the text it would replace"));
        }
        Self::unless_mask_added(path, Some(before), after)
    }

    /// Plans to create or overwrite a file. An existing file keeps its byte order mark and line
    /// endings, unless `content` has its own.
    pub fn write(path: &Path, content: &str) -> io::Result<Self> {
        let before = read_editable(path)?;
        let after = match before.as_deref().map(DecodedFile::of) {
            Some(view) if !content.contains("\r\n") && !content.starts_with('\u{FEFF}') => {
                view.splice(&[(0..view.text.len(), content.into())]).map_err(io::Error::other)?
            }
            _ => content.into(),
        };
        Self::unless_mask_added(path, before, after)
    }

    /// Rejects an edit that adds a mask, because that would destroy the credential behind it.
    fn unless_mask_added(path: &Path, before: Option<Vec<u8>>, after: Vec<u8>) -> io::Result<Self> {
        let old_text = String::from_utf8_lossy(before.as_deref().unwrap_or_default());
        if let Some(mask) = mask::find_added(&old_text, &String::from_utf8_lossy(&after)) {
            return Err(io::Error::other(format!(
                "{mask} stands for a credential and cannot be written; edit the text around it"
            )));
        }
        Ok(Self { path: path.into(), before, after })
    }

    /// Whether the edit creates a new file.
    pub fn creates(&self) -> bool {
        self.before.is_none()
    }

    /// Returns the edit as a line diff.
    pub fn diff(&self) -> Vec<DiffLine> {
        let before = self.before.as_deref().unwrap_or_default();
        let lines = diff::lines(&DecodedFile::of(before).text, &DecodedFile::of(&self.after).text);
        // If only line endings change, the decoded texts are the same.
        if lines.is_empty() {
            diff::lines(&String::from_utf8_lossy(before), &String::from_utf8_lossy(&self.after))
        } else {
            lines
        }
    }

    /// Writes the file, after saving its old content to disk for undo. With `may_lose`, it writes
    /// even if there is no room to save that.
    pub fn apply(
        &self,
        checkpoints: &Checkpoints,
        may_lose: bool,
        cancel: CancellationToken,
    ) -> Result<(), ChangeError> {
        let path = &*self.path;
        let check_unchanged = || {
            if resolve(path)? == path && read_editable(path)? == self.before {
                return Ok(());
            }
            Err(io::Error::other(
                "it changed while the edit was waiting, so nothing was written; read it again",
            ))
        };
        check_unchanged()?;
        store::check_writable(path)?;
        let missing =
            Vec::from_iter(path.ancestors().skip(1).take_while(|folder| !folder.exists()));
        if checkpoints.workspace().region(path) == super::zones::Region::Temporary {
            return Ok(sandbox::while_no_command_changes_files(|| {
                check_unchanged()?;
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                store::replace_atomically(path, &self.after)?;
                if let Some(files) = checkpoints.workspace().shared_temporary_files() {
                    for made in missing.into_iter().chain([path]) {
                        files.record_created(made);
                    }
                }
                io::Result::Ok(())
            })?);
        }
        let mut options =
            RecordOptions { may_lose, must_sync: !self.creates(), cancel, first_states: None };
        for folder in missing.into_iter().rev() {
            let mut create = || fs::create_dir_all(folder);
            checkpoints.perform(FileOperation::Create(folder), &mut options, &mut create)?;
        }
        let has_links = path.metadata().is_ok_and(|metadata| metadata.nlink() > 1);
        if !has_links
            || !checkpoints.is_linked_only_within(path).map_err(ChangeError::Unrecorded)?
        {
            let mut swap =
                || check_unchanged().and_then(|()| store::replace_atomically(path, &self.after));
            match checkpoints.perform(FileOperation::Remove(path), &mut options, &mut swap) {
                Err(ChangeError::Failed(error)) if error.kind() == io::ErrorKind::ResourceBusy => {}
                swapped => return swapped,
            }
        }
        // A mount point, or a file whose hard links must all change, can only be written in place.
        checkpoints.perform(FileOperation::Write(path), &mut options, &mut || {
            sandbox::overwrite_in_fork(&File::options().write(true).open(path)?, &self.after)
        })
    }
}

/// Reads a file that is to be edited. Returns `None` if it does not exist.
fn read_editable(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut file = match open_regular(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file?,
    };
    if file.metadata()?.len() > LARGEST_FILE {
        return Err(io::Error::other("it is over the 16 MiB limit for edits"));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    match encoding_rs::Encoding::for_bom(&bytes) {
        Some((encoding, _)) if encoding != encoding_rs::UTF_8 => {
            Err(io::Error::other("it is UTF-16; convert it to UTF-8 first"))
        }
        _ if bytes.contains(&0) => Err(binary_file_error()),
        _ => Ok(Some(bytes)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{for_seeds, joined, pick};

    fn planned(before: &[u8], plan: impl FnOnce(&Path) -> io::Result<Edit>) -> io::Result<Vec<u8>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, before).unwrap();
        plan(file.path()).map(|edit| edit.after)
    }

    fn refusal(before: &[u8], old: &str, new: &str) -> String {
        replaced(before, old, new).unwrap_err().to_string()
    }

    fn replaced(before: &[u8], old: &str, new: &str) -> io::Result<Vec<u8>> {
        planned(before, |path| Edit::replace(path, old, new, false))
    }

    #[test]
    fn new_lines_take_the_ending_around_them() {
        assert_eq!(
            replaced(b"a\r\nb\nc\r\n", "a\nb\nc", "a\nb\nB\nb2\nc\nd").unwrap(),
            b"a\r\nb\nB\r\nb2\r\nc\r\nd\r\n"
        );
        assert_eq!(replaced(b"a\r\nb\nc\r\n", "b", "b\nB").unwrap(), b"a\r\nb\nB\nc\r\n");
        assert_eq!(replaced(b"a\r\nb", "b", "b\nc").unwrap(), b"a\r\nb\r\nc");
    }

    #[test]
    fn a_bom_and_latin_1_bytes_survive() {
        assert_eq!(replaced(b"\xEF\xBB\xBFa = 1", "a = 1", "b = 1").unwrap(), b"\xEF\xBB\xBFb = 1");
        assert_eq!(
            replaced(b"caf\xE9 = 1\n", "caf\u{FFFD} = 1", "caf\u{FFFD} = 2").unwrap(),
            b"caf\xE9 = 2\n"
        );
        assert!(refusal(b"caf\xE9 = 1\n", "1", "é").contains("not UTF-8"));
    }

    #[test]
    fn a_whole_new_content_keeps_the_files_conventions() {
        let written =
            planned(b"\xEF\xBB\xBFone\r\ntwo\r\n", |path| Edit::write(path, "one\n2\nthree\n"));
        assert_eq!(written.unwrap(), b"\xEF\xBB\xBFone\r\n2\r\nthree\r\n");
    }

    #[test]
    fn a_tolerant_match_keeps_the_files_indentation() {
        let before = b"def f():\n\tif x:  \n\t\treturn 1\nend\n";
        let after = replaced(
            before,
            "    if x:\n        return 1\n",
            "    if x:\n        log()\n        return 2\n",
        );
        assert_eq!(after.unwrap(), b"def f():\n\tif x:  \n\t\tlog()\n\t\treturn 2\nend\n");
        assert_eq!(replaced(b"a\n\tb  c\nd\n", "  b c\n", "").unwrap(), b"a\nd\n");
    }

    #[test]
    fn an_ambiguous_match_is_an_error_unless_all_is_set() {
        assert!(refusal(b"x\ny\nx\n", "x", "z").contains("2 times (at line 1, 3)"));
        assert!(refusal(b"}\n}\n}\n", "}\n}", "}").contains("2 times"));
        assert!(refusal(b" a  b\n\ta  b\n", "a b", "c").contains("2 times"));
        assert_eq!(
            planned(b"x\ny\nx\n", |path| Edit::replace(path, "x", "z", true)).unwrap(),
            b"z\ny\nz\n"
        );
    }

    #[test]
    fn a_failed_match_shows_the_nearest_lines() {
        let before = format!("{}fn total(items: &[u8]) {{\n", "filler\n".repeat(50));
        let error = refusal(before.as_bytes(), "fn totals(item: &[u8]) {", "");
        assert!(error.contains("from line 49") && error.contains("fn total(items"), "{error}");
    }

    #[test]
    fn an_edit_changes_what_it_names_and_no_other_byte() {
        const PIECES: [&[u8]; 9] =
            [b"a", b"b", b"word", b" ", b"\t", b"\n", b"\r\n", b"\xC3\xA9", b"\xFF"];
        let made = std::cell::Cell::new(0);
        for_seeds(3000, |rng| {
            let mut some = |most| {
                let pieces = (0..rng.usize(..most)).flat_map(|_| pick(rng, &PIECES));
                Vec::from_iter(pieces.copied())
            };
            let (head, old, tail) = (some(12), [&some(6)[..], b"x"].concat(), some(12));
            let bom = pick(rng, &[&b""[..], b"\xEF\xBB\xBF"]);
            let new = joined(rng, &["a", "x", "word", " ", "\n"], 8);
            let before = [bom, &head, &old, &tail].concat();
            let text = |bytes| DecodedFile::of(bytes).text;
            let Ok(after) = replaced(&before, &text(&old), &new) else {
                return assert_eq!(text(&old), new);
            };
            assert_eq!(text(&after), text(&head) + &new + &text(&tail));
            assert!(after.starts_with(&[bom, &head].concat()) && after.ends_with(&tail));
            made.set(made.get() + 1);
        });
        assert!(made.get() > 2900);
    }

    #[test]
    fn a_match_that_differs_in_white_space_changes_only_the_words_that_it_names() {
        for_seeds(1000, |rng| {
            let (lead, own) = (joined(rng, &["\t"], 3), joined(rng, &["    "], 3));
            let ending = pick(rng, &["\n", "\r\n"]);
            let file =
                |word: &str| format!("top{ending}{lead}one  {word}{ending}{lead}two {ending}end");
            let (old, new) =
                (format!("{own}one old\n{own}two"), format!("{own}one  new\n{own}two"));
            match replaced(file("old").as_bytes(), &old, &new) {
                Ok(after) => assert_eq!(String::from_utf8(after).unwrap(), file("new")),
                Err(why) => {
                    assert!(why.to_string().contains("indentation"), "{why}");
                    assert_ne!(lead.len() * 4, own.len(), "{why}");
                }
            }
        });
    }
}
