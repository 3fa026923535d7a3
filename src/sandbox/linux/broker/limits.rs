//! Stops a command that uses too many processes, too much memory or too much of `/tmp`.
//!
//! Without root there is no control group to do that, so weir polls while the command runs.

use std::{
    fs::{self, File},
    io::Read,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Weak},
    time::{Duration, SystemTime},
};

use rustix::{
    fs::{Mode, OFlags, openat, statvfs},
    process::{Signal, pidfd_send_signal},
};

use super::{Broker, resolve::link_to};
use crate::{
    sandbox::{BlockedAction, ResourceLimit, TemporaryFiles},
    sync::{Locked, blocking},
};

const INTERVAL: Duration = Duration::from_millis(200);

/// The default memory limit in bytes: four fifths of the machine's memory.
static DEFAULT_MEMORY_LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let table = fs::read_to_string("/proc/meminfo").ok();
    table.map_or(u64::MAX, |table| (sum_of(&table, &["MemTotal"]) << 10) / 5 * 4)
});

/// The size of `/tmp` when it was last measured, and how much of its disk was free then.
#[derive(Clone, Copy)]
pub struct TemporaryUsage {
    size: u64,
    free: u64,
}

impl TemporaryUsage {
    /// Returns the first measurement, for `files` that are still empty.
    pub fn of_empty(files: &TemporaryFiles) -> Self {
        Self { size: 0, free: free_space(files) }
    }
}

/// Checks the command's limits at intervals, until its broker is dropped.
pub(super) async fn enforce(broker: Weak<Broker>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(broker) = broker.upgrade() else { return };
        drop(blocking(move || Ok(stop_if_over_a_limit(&broker))).await);
    }
}

fn stop_if_over_a_limit(broker: &Arc<Broker>) -> Option<()> {
    let limit = exceeded_process_limit(broker).or_else(|| exceeded_tmp_limit(broker))?;
    broker.supervisor.report_blocked(BlockedAction::OverLimit(limit));
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    // When the command's shell exits, its init process or its keeper stops all the rest. In a PID
    // namespace the shell is process 2.
    let shell = match &broker.sharing {
        Some(sharing) => *sharing.processes.members().first()?,
        None => 2,
    };
    let main_process = openat(&broker.root, format!("proc/{shell}"), flags, Mode::empty()).ok()?;
    pidfd_send_signal(main_process, Signal::KILL).ok()
}

/// Returns the command's processes, and the bytes of memory that files in its `/dev/shm` take.
fn processes_and_shared_memory(broker: &Broker) -> Option<(Vec<u32>, u64)> {
    if let Some(sharing) = &broker.sharing {
        let mut entries = sharing.resources.temporary_files().top_entries();
        entries.retain(|path| path.starts_with("/dev/shm"));
        return Some((sharing.processes.members(), size_and_last_write(&entries).0));
    }
    let entries = fs::read_dir(link_to(&broker.root).join("proc")).ok()?.flatten();
    let processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let shared = statvfs(link_to(&broker.root).join("dev/shm")).ok()?;
    Some((processes.collect(), (shared.f_blocks - shared.f_bfree) * shared.f_frsize))
}

/// Returns the limit on processes or on memory, if the command has exceeded it.
fn exceeded_process_limit(broker: &Broker) -> Option<ResourceLimit> {
    let (processes, bytes_in_files) = processes_and_shared_memory(broker)?;
    let limits = &broker.limits;
    let in_files = bytes_in_files >> 10;
    let mut threads = 0;
    let mut kibibytes = in_files;
    for process in &processes {
        let status = read_in_procfs(&broker.root, *process, "status");
        threads += sum_of(&status, &["Threads"]);
        kibibytes += sum_of(&status, &["RssAnon", "RssShmem"]);
    }
    if threads >= limits.processes {
        return Some(ResourceLimit::Processes(limits.processes));
    }
    // What processes share has been counted for each of them. The exact figure is slow to get.
    let exact_share = |process: &u32| {
        sum_of(&read_in_procfs(&broker.root, *process, "smaps_rollup"), &["Pss_Anon", "Pss_Shmem"])
    };
    let max = limits.memory.unwrap_or(*DEFAULT_MEMORY_LIMIT);
    let is_over = kibibytes << 10 > max
        && processes.iter().map(exact_share).sum::<u64>().max(in_files) << 10 > max;
    is_over.then_some(ResourceLimit::Memory(max))
}

fn exceeded_tmp_limit(broker: &Broker) -> Option<ResourceLimit> {
    let (limit, last_write) = measure_temporary_files(broker)?;
    // Files that an earlier command left must not stop the command that removes them.
    (last_write >= broker.started_at).then_some(limit)
}

/// If `/tmp` is over its limit, returns the limit and the time of the last write there. It walks
/// the folder only if the disk has lost enough free space for that to be possible.
pub(super) fn measure_temporary_files(broker: &Broker) -> Option<(ResourceLimit, SystemTime)> {
    let files = &broker.common.temporary_files;
    let mut last = broker.common.temporary_use.locked();
    let free = free_space(files);
    last.free = last.free.max(free);
    let limit = broker.limits.temporary_files.min((last.free + last.size) / 2);
    if last.size + (last.free - free) <= limit {
        return None;
    }
    let (size, last_write) = match files {
        TemporaryFiles::Private(folder) => size_and_last_write(&[folder.to_path_buf()]),
        TemporaryFiles::Shared(files) => size_and_last_write(&files.top_entries()),
    };
    *last = TemporaryUsage { size, free };
    (size > limit).then_some((ResourceLimit::TemporaryFiles(limit), last_write))
}

fn size_and_last_write(tops: &[PathBuf]) -> (u64, SystemTime) {
    let mut size = 0;
    let mut last_write = SystemTime::UNIX_EPOCH;
    for top in tops.iter().filter(|top| !top.is_symlink()) {
        let entries = ignore::WalkBuilder::new(top).standard_filters(false).build().flatten();
        let metadata = entries.filter_map(|entry| entry.metadata().ok());
        for found in metadata.filter(fs::Metadata::is_file) {
            size += found.blocks() * 512;
            last_write = last_write.max(found.modified().unwrap_or(last_write));
        }
    }
    (size, last_write)
}

fn read_in_procfs(root: &OwnedFd, process: u32, name: &str) -> String {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC;
    let mut bytes = Vec::new();
    if let Ok(file) = openat(root, format!("proc/{process}/{name}"), flags, Mode::empty()) {
        drop(File::from(file).read_to_end(&mut bytes));
    }
    String::from_utf8_lossy(&bytes).into()
}

/// Adds up the numbers in these `fields` of a `name: value` table from `/proc`.
fn sum_of(table: &str, fields: &[&str]) -> u64 {
    let rows = table.lines().filter_map(|line| line.split_once(':'));
    let wanted = rows.filter(|(name, _)| fields.contains(name));
    wanted.filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok()).sum()
}

fn free_space(files: &TemporaryFiles) -> u64 {
    let folder = match files {
        TemporaryFiles::Private(folder) => folder,
        TemporaryFiles::Shared(_) => Path::new("/tmp"),
    };
    statvfs(folder).map_or(0, |disk| disk.f_bavail * disk.f_frsize)
}
