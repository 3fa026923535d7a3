//! The diagnostic log, which has one private file for each day and keeps a week of them.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Mutex,
};

use tracing::Level;
use tracing_appender::rolling::{RollingFileAppender, Rotation};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt};

use crate::text;

const DAYS_KEPT: usize = 7;

/// Starts logging to `folder`. Only weir's own events are logged, since those of libraries contain
/// headers and bodies.
pub fn start(folder: PathBuf) {
    let writer = Mutex::new(LogFile { folder, open: None });
    let layer = tracing_subscriber::fmt::layer().with_writer(writer).log_internal_errors(false);
    let own_events = Targets::new().with_target("weir", Level::INFO);
    let subscriber = tracing_subscriber::registry().with(own_events).with(layer);
    let _ = tracing::subscriber::set_global_default(subscriber);
}

struct LogFile {
    folder: PathBuf,
    open: Option<(String, RollingFileAppender)>,
}

impl LogFile {
    fn appender(&mut self) -> io::Result<&mut RollingFileAppender> {
        let today = jiff::Timestamp::now().strftime("%F").to_string();
        let open = match self.open.take() {
            Some(open) if open.0 == today => open,
            _ => {
                // The appender would create the file readable by all.
                super::append_private(&self.folder.join(format!("weir.{today}.log")))?;
                let builder = RollingFileAppender::builder()
                    .rotation(Rotation::DAILY)
                    .max_log_files(DAYS_KEPT);
                let appender =
                    builder.filename_prefix("weir").filename_suffix("log").build(&self.folder);
                (today, appender.map_err(io::Error::other)?)
            }
        };
        Ok(&mut self.open.insert(open).1)
    }
}

impl Write for LogFile {
    /// The subscriber writes each event whole, in one call.
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        let line = text::printable_line(String::from_utf8_lossy(event).trim_end()) + "\n";
        self.appender()?.write_all(line.as_bytes())?;
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
