//! Append-only JSON Lines files whose first line names the format and its version.

use std::{
    fs::File,
    io::{self, BufRead, BufReader, Read, Write},
    ops::Range,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    error::{Error, Result},
    text::mask,
};

/// The name and version of a journal's format, as given in its first line.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct JournalFormat<'a> {
    pub format: &'a str,
    pub version: u32,
}

const MAX_HEADER_BYTES: u64 = 200;

impl JournalFormat<'_> {
    /// Returns the first line of a file in this format.
    pub fn header(self) -> String {
        format!("{}\n", serde_json::json!(self))
    }

    /// Checks that `file` is in this format and no newer version. Returns false if its header was
    /// never completely written.
    fn check_header(self, file: &File) -> io::Result<bool> {
        let mut start = Vec::new();
        FileRangeReader { file, bytes: 0..MAX_HEADER_BYTES.min(file.metadata()?.len()) }
            .read_to_end(&mut start)?;
        let header = start.iter().position(|&byte| byte == b'\n').map(|end| &start[..end]);
        match header.map(serde_json::from_slice::<JournalFormat<'_>>) {
            None if self.header().as_bytes().starts_with(&start) => Ok(false),
            Some(Ok(found)) if found.format == self.format => {
                if found.version > self.version {
                    return Err(io::Error::other("it was written by a newer weir; upgrade weir"));
                }
                Ok(true)
            }
            _ => Err(io::Error::other(format!(
                "it is damaged or is not a {} file; move it out of the way",
                self.format
            ))),
        }
    }
}

/// An append-only JSON Lines file, whose first line is a [`JournalFormat`].
///
/// The first append creates the file, so a run that does nothing leaves nothing. A crash can leave
/// a partial last line, which readers skip.
#[derive(Debug)]
pub struct Journal {
    path: PathBuf,
    format: JournalFormat<'static>,
    file: Option<Arc<File>>,
    /// The file's length up to its last whole line, if only this process may write to it. It is
    /// `None` for a shared journal.
    exclusive_length: Option<u64>,
}

impl Journal {
    /// Returns a journal that other weir processes may also append to.
    pub fn new(path: PathBuf, format: JournalFormat<'static>) -> Self {
        Self { path, format, file: None, exclusive_length: None }
    }

    /// Returns a journal that locks out every other weir process, from its first use until it is
    /// dropped.
    pub fn exclusive(path: PathBuf, format: JournalFormat<'static>) -> Self {
        Self { exclusive_length: Some(0), ..Self::new(path, format) }
    }

    /// Returns the file's path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Opens the file without waiting for an append. An exclusive journal fails if another weir has
    /// it.
    pub fn open_now(&mut self) -> Result<()> {
        self.file = Some(self.open().map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => in_use_error(&self.path),
            _ => Error::io("write", &self.path, error),
        })?);
        Ok(())
    }

    /// Unlocks the file now, whoever else still has it open. A later append locks it again.
    pub fn release(&mut self) -> Result<()> {
        let unlocked = self.file.take().map_or(Ok(()), |file| file.unlock());
        unlocked.map_err(|error| Error::io("unlock", &self.path, error))
    }

    /// Appends one line in one write, with known credentials masked.
    pub fn append(&mut self, record: &impl Serialize) -> Result<()> {
        let mut write = || self.write(&mask::apply(&(serde_json::to_string(record)? + "\n")));
        write().map_err(|error| Error::io("write", &self.path, error))
    }

    /// Appends several lines in one write, unmasked, for records whose every byte is needed again.
    pub fn append_verbatim(&mut self, records: &[impl Serialize]) -> io::Result<()> {
        let mut lines = String::new();
        for record in records {
            lines += &serde_json::to_string(record)?;
            lines.push('\n');
        }
        self.write(&lines)
    }

    /// Waits until everything appended so far would survive a power cut.
    pub fn sync(&self) -> io::Result<()> {
        self.file.as_ref().map_or(Ok(()), |file| file.sync_data())
    }

    fn write(&mut self, line: &str) -> io::Result<()> {
        let file = self.file.take().map_or_else(|| self.open(), Ok)?;
        let written = (&*file).write_all(line.as_bytes());
        match (&written, &mut self.exclusive_length) {
            (Ok(()), Some(length)) => *length += line.len() as u64,
            (Ok(()), None) => {}
            (Err(_), Some(length)) => drop(file.set_len(*length)),
            // The file is closed, so that the next write reopens it and ends any partial line
            // first.
            (Err(_), None) => return written,
        }
        self.file = Some(file);
        written
    }

    fn open(&mut self) -> io::Result<Arc<File>> {
        let mut file = super::append_private(&self.path)?;
        let header = self.format.header();
        // Even a shared file is locked here, since two processes may both find it empty.
        if self.exclusive_length.is_some() {
            file.try_lock()?
        } else {
            file.lock()?
        }
        let length = file.metadata()?.len();
        if !self.format.check_header(&file)? {
            file.set_len(0)?;
            file.write_all(header.as_bytes())?;
        } else {
            let mut last = [0];
            file.read_exact_at(&mut last, length - 1)?;
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
        match &mut self.exclusive_length {
            Some(length) => *length = file.metadata()?.len(),
            None => file.unlock()?,
        }
        Ok(file.into())
    }

    /// Returns the length in bytes of an open exclusive journal, and 0 for any other.
    pub fn length(&self) -> u64 {
        self.exclusive_length.unwrap_or(0)
    }

    /// Returns the lines appended since the journal's [length](Self::length) was `offset`.
    pub fn since(&self, offset: u64) -> JournalSlice {
        let bytes = offset..self.length();
        JournalSlice { path: self.path.clone(), file: self.file.clone(), bytes }
    }

    /// Reads every record. A missing file has none, a partial line left by a crash is skipped, and
    /// any other damage is an error.
    pub fn read<T: DeserializeOwned>(path: &Path, expected: JournalFormat<'_>) -> Result<Vec<T>> {
        let (records, damage) = Self::salvage(path, expected);
        damage.map_or(Ok(records), Err)
    }

    /// Reads only the first record.
    pub fn read_first<T: DeserializeOwned>(
        path: &Path,
        expected: JournalFormat<'_>,
    ) -> Result<Option<T>> {
        JournalSlice::of_file(path, expected)?.read().next().transpose()
    }

    /// Returns the records that can be read, and the first error among the rest.
    pub fn salvage<T: DeserializeOwned>(
        path: &Path,
        expected: JournalFormat<'_>,
    ) -> (Vec<T>, Option<Error>) {
        let whole = match JournalSlice::of_file(path, expected) {
            Ok(whole) => whole,
            Err(error) => return (Vec::new(), Some(error)),
        };
        let mut damage = None;
        let mut records = Vec::new();
        for line in whole.read() {
            match line {
                Ok(record) => records.push(record),
                Err(error) => damage = damage.or(Some(error)),
            }
        }
        (records, damage)
    }
}

/// A range of whole lines in a journal. They can be read even after the file has been moved.
#[derive(Debug, Clone, Default)]
pub struct JournalSlice {
    path: PathBuf,
    file: Option<Arc<File>>,
    bytes: Range<u64>,
}

impl JournalSlice {
    /// Returns a slice of the whole file. A missing file has no lines.
    fn of_file(path: &Path, expected: JournalFormat<'_>) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            let length = if expected.check_header(&file)? { file.metadata()?.len() } else { 0 };
            io::Result::Ok(Self { path: path.into(), file: Some(file.into()), bytes: 0..length })
        };
        match open() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            whole => whole.map_err(|error| Error::io("read", path, error)),
        }
    }

    /// Reads the records as [`Journal::read`] does, but one at a time.
    pub fn read<T: DeserializeOwned>(&self) -> impl Iterator<Item = Result<T>> {
        let lines = self.file.iter().flat_map(|file| {
            let reader = FileRangeReader { file, bytes: self.bytes.clone() };
            BufReader::new(reader).split(b'\n').enumerate()
        });
        lines.filter_map(|(index, line)| match line.map(|line| serde_json::from_slice(&line)) {
            Err(error) => Some(Err(Error::io("read", &self.path, error))),
            Ok(_) if index == 0 && self.bytes.start == 0 => None,
            Ok(Err(error)) if error.is_eof() => None,
            Ok(record) => Some(record.map_err(|_| self.damaged_line_error(index))),
        })
    }

    fn damaged_line_error(&self, index: usize) -> Error {
        let mut problem = format!("{} has a damaged line", self.path.display());
        if self.bytes.start == 0 {
            problem += &format!(", number {}", index + 1);
        }
        Error::failed(problem).hint("Fix the line, or move the file out of the way.")
    }
}

/// Reads a range of a file without using the descriptor's position, which appending moves. If the
/// file has been truncated, it gives one error and then ends.
struct FileRangeReader<'a> {
    file: &'a File,
    bytes: Range<u64>,
}

impl Read for FileRangeReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Range { start, end } = self.bytes;
        let count = (end - start).min(buffer.len() as u64) as usize;
        let read = self.file.read_exact_at(&mut buffer[..count], start).map(|()| count);
        self.bytes.start = if read.is_ok() { start + count as u64 } else { end };
        read
    }
}

/// Returns the error for a file that another weir has locked.
pub fn in_use_error(path: &Path) -> Error {
    Error::failed(format!("{} is in use by another weir", path.display()))
        .hint("Quit that weir first, or start a new session.")
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: JournalFormat<'static> = JournalFormat { format: "test", version: 1 };

    #[test]
    fn a_partial_line_loses_no_other_record() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.jsonl");
        Journal::new(path.clone(), FORMAT).append(&["first"]).unwrap();
        crate::store::append_private(&path).unwrap().write_all(b"[\"tor").unwrap();
        Journal::new(path.clone(), FORMAT).append(&["second"]).unwrap();
        assert_eq!(Journal::read::<[String; 1]>(&path, FORMAT).unwrap(), [["first"], ["second"]]);
    }

    #[test]
    fn a_slice_of_a_truncated_file_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let mut journal = Journal::exclusive(folder.path().join("journal.jsonl"), FORMAT);
        journal.append(&1).unwrap();
        let offset = journal.length();
        journal.append(&2).unwrap();
        let read = || Vec::from_iter(journal.since(offset).read::<u8>().map(Result::ok));
        assert_eq!(read(), [Some(2)]);
        File::options().write(true).open(journal.path()).unwrap().set_len(offset).unwrap();
        assert_eq!(read(), [None]);
    }

    #[test]
    fn a_newer_version_is_rejected() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.jsonl");
        Journal::new(path.clone(), JournalFormat { version: 2, ..FORMAT }).append(&1).unwrap();
        let error = Journal::read::<u8>(&path, FORMAT).unwrap_err();
        assert!(error.to_string().contains("newer weir"), "{error}");
    }
}
