//! Ending a command that would take the machine down with it.
//!
//! Without root there is no control group to do that, so weir looks at the command's processes while it runs.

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
    sandbox::{Incident, Limit, TemporaryFiles},
    sync::{Locked, blocking},
};

const INTERVAL: Duration = Duration::from_millis(200);

/// Four fifths of the machine's.
static USUAL_MEMORY_LIMIT: LazyLock<u64> = LazyLock::new(|| {
    let table = fs::read_to_string("/proc/meminfo").ok();
    table.map_or(u64::MAX, |table| (sum_of(&table, &["MemTotal"]) << 10) / 5 * 4)
});

/// The size of `/tmp` when it was last measured, and how much of its disk was free then.
#[derive(Clone, Copy)]
pub struct TemporaryUse {
    size: u64,
    free: u64,
}

impl TemporaryUse {
    pub fn of_empty(files: &TemporaryFiles) -> Self {
        Self { size: 0, free: free_space(files) }
    }
}

pub(super) async fn enforce(broker: Weak<Broker>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(broker) = broker.upgrade() else { return };
        drop(blocking(move || Ok(end_if_over_a_limit(&broker))).await);
    }
}

fn end_if_over_a_limit(broker: &Arc<Broker>) -> Option<()> {
    let limit = limit_of_processes(broker).or_else(|| limit_of_temporary_files(broker))?;
    broker.supervisor.note(Incident::OverLimit(limit));
    let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
    // When the command's shell ends, its init or its keeper ends all the rest.
    let shell = match &broker.sharing {
        Some(sharing) => *sharing.family.members().first()?,
        None => 2,
    };
    let main_process = openat(&broker.root, format!("proc/{shell}"), flags, Mode::empty()).ok()?;
    pidfd_send_signal(main_process, Signal::KILL).ok()
}

/// The command's processes, and the bytes of memory that files in its `/dev/shm` take.
fn processes_and_shared_memory(broker: &Broker) -> Option<(Vec<u32>, u64)> {
    if let Some(sharing) = &broker.sharing {
        let mut entries = sharing.neighbours.temporary_files().top_entries();
        entries.retain(|path| path.starts_with("/dev/shm"));
        return Some((sharing.family.members(), size_and_last_write(&entries).0));
    }
    let entries = fs::read_dir(link_to(&broker.root).join("proc")).ok()?.flatten();
    let processes = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let shared = statvfs(link_to(&broker.root).join("dev/shm")).ok()?;
    Some((processes.collect(), (shared.f_blocks - shared.f_bfree) * shared.f_frsize))
}

fn limit_of_processes(broker: &Broker) -> Option<Limit> {
    let (processes, bytes_in_files) = processes_and_shared_memory(broker)?;
    let (limits, in_files) = (&broker.limits, bytes_in_files >> 10);
    let (mut threads, mut kibibytes) = (0, in_files);
    for process in &processes {
        let status = read_in_procfs(&broker.root, *process, "status");
        threads += sum_of(&status, &["Threads"]);
        kibibytes += sum_of(&status, &["RssAnon", "RssShmem"]);
    }
    if threads >= limits.processes {
        return Some(Limit::Processes(limits.processes));
    }
    // What processes share has been counted for each of them. The exact figure is slow to get.
    let exact_share = |process: &u32| {
        sum_of(&read_in_procfs(&broker.root, *process, "smaps_rollup"), &["Pss_Anon", "Pss_Shmem"])
    };
    let most = limits.memory.unwrap_or(*USUAL_MEMORY_LIMIT);
    let is_over = kibibytes << 10 > most
        && processes.iter().map(exact_share).sum::<u64>().max(in_files) << 10 > most;
    is_over.then_some(Limit::Memory(most))
}

fn limit_of_temporary_files(broker: &Broker) -> Option<Limit> {
    let (limit, last_write) = measure_temporary_files(broker)?;
    // What an earlier command left must not end the one that clears it away.
    (last_write >= broker.began).then_some(limit)
}

/// If `/tmp` is over its limit, returns that with the time of the last write there.
/// It walks the folder only if the disk has lost enough space for that to be so.
pub(super) fn measure_temporary_files(broker: &Broker) -> Option<(Limit, SystemTime)> {
    let files = &broker.commons.temporary_files;
    let mut last = broker.commons.temporary_use.locked();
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
    *last = TemporaryUse { size, free };
    (size > limit).then_some((Limit::TemporaryFiles(limit), last_write))
}

fn size_and_last_write(tops: &[PathBuf]) -> (u64, SystemTime) {
    let (mut size, mut last_write) = (0, SystemTime::UNIX_EPOCH);
    for top in tops.iter().filter(|top| !top.is_symlink()) {
        let entries = ignore::WalkBuilder::new(top).standard_filters(false).build().flatten();
        for found in
            entries.filter_map(|entry| entry.metadata().ok()).filter(|found| found.is_file())
        {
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
