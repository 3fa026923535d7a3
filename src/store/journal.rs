//! Append-only JSON Lines files whose first line names the format and its version.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{
    error::{Error, Result},
    text::mask,
};

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Format<'a> {
    pub format: &'a str,
    pub version: u32,
}

/// The file is created by the first append, so a run that does nothing leaves nothing.
#[derive(Debug)]
pub struct Journal {
    path: PathBuf,
    format: Format<'static>,
    file: Option<File>,
    /// For a file that only this process may write: how long it is up to its last whole line.
    exclusive: Option<u64>,
}

impl Journal {
    pub fn new(path: PathBuf, format: Format<'static>) -> Self {
        Self { path, format, file: None, exclusive: None }
    }

    /// It holds the file against every other weir from its first use until it is dropped.
    pub fn exclusive(path: PathBuf, format: Format<'static>) -> Self {
        Self { exclusive: Some(0), ..Self::new(path, format) }
    }

    pub fn claim(&mut self) -> Result<()> {
        self.file = Some(self.open().map_err(|error| {
            match error.kind() {
                io::ErrorKind::WouldBlock => {
                    Error::failed(format!("{} is in use by another weir", self.path.display()))
                        .hint("Leave that one first, or start a new session.")
                }
                _ => Error::io("write", &self.path, &error),
            }
        })?);
        Ok(())
    }

    /// Adds one line in one write, with known credentials masked.
    pub fn append(&mut self, record: &impl Serialize) -> Result<()> {
        self.write(record).map_err(|error| Error::io("write", &self.path, &error))
    }

    fn write(&mut self, record: &impl Serialize) -> io::Result<()> {
        let mut file = self.file.take().map_or_else(|| self.open(), Ok)?;
        let line = serde_json::to_string(record)? + "\n";
        let line = mask::apply(&line);
        let written = file.write_all(line.as_bytes());
        match (&written, &mut self.exclusive) {
            (Ok(()), length) => length.iter_mut().for_each(|length| *length += line.len() as u64),
            (Err(_), Some(length)) => drop(file.set_len(*length)),
            // Closing the file has the next write first seal off any torn line.
            (Err(_), None) => return written,
        }
        self.file = Some(file);
        written
    }

    fn open(&mut self) -> io::Result<File> {
        let mut file = super::append_private(&self.path)?;
        let header = serde_json::to_string(&self.format)? + "\n";
        // Even those who share a file take turns here, since two may find it new at once.
        if self.exclusive.is_some() {
            file.try_lock()?
        } else {
            file.lock()?
        }
        let length = file.metadata()?.len();
        if length < header.len() as u64 {
            file.set_len(0)?;
            file.write_all(header.as_bytes())?;
        } else {
            let mut last = [0];
            File::open(&self.path)?.read_exact_at(&mut last, length - 1)?;
            if last != *b"\n" {
                file.write_all(b"\n")?;
            }
        }
        match &mut self.exclusive {
            Some(length) => *length = file.metadata()?.len(),
            None => file.unlock()?,
        }
        Ok(file)
    }

    /// Every whole record. A missing file has none, and a line that cannot be read is passed over.
    pub fn read<T: DeserializeOwned>(path: &Path, expected: Format<'_>) -> Result<Vec<T>> {
        Ok(Self::lines(path, expected)?.into_iter().flatten().collect())
    }

    /// For a file in which a lost line would loosen something. Only a line that a crash tore is passed over.
    pub fn read_strictly<T: DeserializeOwned>(path: &Path, expected: Format<'_>) -> Result<Vec<T>> {
        let whole = Self::lines(path, expected)?
            .into_iter()
            .filter(|line| !line.as_ref().is_err_and(serde_json::Error::is_eof));
        whole.collect::<Result<_, _>>().map_err(|_| {
            Error::failed(format!("{} has a damaged line", path.display()))
                .hint("Mend it, or move the file out of the way.")
        })
    }

    fn lines<T: DeserializeOwned>(
        path: &Path,
        expected: Format<'_>,
    ) -> Result<Vec<serde_json::Result<T>>> {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            bytes => bytes.map_err(|error| Error::io("read", path, &error))?,
        };
        let Some(header_end) = bytes.iter().position(|&byte| byte == b'\n') else {
            return Ok(Vec::new());
        };
        let (header, records) = bytes.split_at(header_end);
        let path = path.display();
        match serde_json::from_slice::<Format<'_>>(header) {
            Ok(found) if found.format == expected.format && found.version <= expected.version => {
                let lines = records.split(|&byte| byte == b'\n');
                Ok(lines.map(serde_json::from_slice).collect())
            }
            Ok(found) if found.format == expected.format => {
                Err(Error::failed(format!("{path} was written by a newer weir"))
                    .hint("Upgrade weir to read it."))
            }
            _ => Err(Error::failed(format!("{path} is not a {} file", expected.format))
                .hint("Move it out of the way.")),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format<'static> = Format { format: "test", version: 1 };

    #[test]
    fn a_torn_line_costs_no_other_record() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.jsonl");
        Journal::new(path.clone(), FORMAT).append(&["first"]).unwrap();
        crate::store::append_private(&path).unwrap().write_all(b"[\"tor").unwrap();
        Journal::new(path.clone(), FORMAT).append(&["second"]).unwrap();
        assert_eq!(Journal::read::<[String; 1]>(&path, FORMAT).unwrap(), [["first"], ["second"]]);
    }

    #[test]
    fn a_newer_version_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.jsonl");
        Journal::new(path.clone(), Format { version: 2, ..FORMAT }).append(&1).unwrap();
        let error = Journal::read::<u8>(&path, FORMAT).unwrap_err();
        assert!(error.to_string().contains("newer weir"), "{error}");
    }
}
