//! Keeps a calling thread and the worker that serves it on one processor, since waking an idle
//! processor takes longer than the rest of a call.

use std::{
    collections::BTreeSet,
    sync::{
        LazyLock, Mutex,
        atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::Relaxed},
    },
};

use rustix::{
    process::Pid,
    thread::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity},
};

use crate::sync::Locked;

/// The usual maximum of workers. The kernel wakes every idle worker for each call, so there are
/// more only while some wait for the user or for another process.
const MAX_USUAL_WORKERS: usize = 4;
/// A thread that makes this many calls in a row is working alone, as an archiver does.
const CALLS_OF_A_LONE_THREAD: usize = 200;
/// A shell makes about this many calls to start. A second worker would only slow a command that
/// ends by then.
const CALLS_DURING_STARTUP: usize = 24;
/// After this many calls from several threads, as in a search or a build, a worker takes a
/// processor of its own.
const CALLS_BEFORE_SETTLING: usize = 1000;
/// A worker that follows a lone thread lets the kernel move them this often, in case their
/// processor has become busy.
const CALLS_BETWEEN_MOVES: usize = 256;

/// The processors that weir may run on.
static PROCESSORS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap_or_else(|_| CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)).collect()
});

/// What the workers of one command know about its recent calls and about each other.
#[derive(Default)]
pub struct WorkerActivity {
    has_started: AtomicBool,
    last_caller: AtomicU32,
    calls_in_a_row: AtomicUsize,
    /// The processors that a worker has taken for itself.
    settled_on: Mutex<BTreeSet<usize>>,
}

/// Chooses the processor on which one worker runs, from the pattern of the calls.
pub struct WorkerPlacement<'a> {
    activity: &'a WorkerActivity,
    affinity: Affinity,
    calls_since_move: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Affinity {
    Anywhere,
    /// The worker has a processor of its own. With one on each, every caller finds a worker where
    /// it is.
    Settled(usize),
    /// The only worker shares this processor with the one busy thread.
    Following(usize),
}

impl<'a> WorkerPlacement<'a> {
    /// Creates the placement of a new worker, which may run anywhere.
    pub fn new(activity: &'a WorkerActivity) -> Self {
        Self { activity, affinity: Affinity::Anywhere, calls_since_move: 0 }
    }

    /// Counts a call from the thread `caller`, and moves the worker if the pattern has changed.
    /// Call it before serving each call.
    pub fn adjust_to(&mut self, caller: u32) {
        if self.activity.last_caller.swap(caller, Relaxed) != caller {
            self.activity.calls_in_a_row.store(0, Relaxed);
        }
        let is_alone = self.activity.calls_in_a_row.fetch_add(1, Relaxed) >= CALLS_OF_A_LONE_THREAD;
        self.calls_since_move += 1;
        if self.calls_since_move == CALLS_DURING_STARTUP {
            self.activity.has_started.store(true, Relaxed);
        }
        let affinity = match self.affinity {
            Affinity::Following(_) if !is_alone || self.calls_since_move == CALLS_BETWEEN_MOVES => {
                Affinity::Anywhere
            }
            Affinity::Anywhere | Affinity::Settled(_) if is_alone => {
                Affinity::Following(sched_getcpu())
            }
            Affinity::Anywhere if self.calls_since_move == CALLS_BEFORE_SETTLING => {
                self.claim_processor().map_or(Affinity::Anywhere, Affinity::Settled)
            }
            affinity => affinity,
        };
        if affinity != self.affinity {
            self.release_processor();
            self.affinity = affinity;
            self.calls_since_move = 0;
            match affinity {
                Affinity::Anywhere => run_on(&PROCESSORS, libc::SCHED_OTHER),
                Affinity::Settled(processor) | Affinity::Following(processor) => {
                    run_on(&[processor], libc::SCHED_BATCH)
                }
            }
        }
    }

    /// Returns how many workers the command should have while none of them is waiting.
    pub fn usual_workers(&self) -> usize {
        if !self.activity.has_started.load(Relaxed)
            || self.activity.calls_in_a_row.load(Relaxed) > CALLS_OF_A_LONE_THREAD
        {
            return 1;
        }
        PROCESSORS.len().clamp(2, MAX_USUAL_WORKERS)
    }

    /// Returns the processor to keep the caller on while it is handed a file, if there is one.
    pub fn processor_for_caller(&self) -> Option<usize> {
        if let Affinity::Following(processor) = self.affinity { Some(processor) } else { None }
    }

    fn claim_processor(&self) -> Option<usize> {
        let mut taken = self.activity.settled_on.locked();
        let is_small_machine = PROCESSORS.len() <= MAX_USUAL_WORKERS;
        PROCESSORS.iter().copied().find(|&processor| is_small_machine && taken.insert(processor))
    }

    fn release_processor(&self) {
        if let Affinity::Settled(processor) = self.affinity {
            self.activity.settled_on.locked().remove(&processor);
        }
    }
}

impl Drop for WorkerPlacement<'_> {
    fn drop(&mut self) {
        self.release_processor();
    }
}

/// Lets this thread run on any processor. A new thread inherits the affinity of the one that
/// started it.
pub fn run_anywhere() {
    run_on(&PROCESSORS, libc::SCHED_OTHER);
}

/// Runs `work` while `thread` is bound to one processor. The thread is stopped in a system call
/// throughout, so it never notices.
pub fn while_bound_to<T>(processor: usize, thread: u32, work: impl FnOnce() -> T) -> T {
    let Some(thread) = Pid::from_raw(thread as i32) else { return work() };
    let own_choice = sched_getaffinity(Some(thread)).ok().filter(|choice| choice.is_set(processor));
    let Some(own_choice) = own_choice else { return work() };
    let _ = sched_setaffinity(Some(thread), &set_of(&[processor]));
    let outcome = work();
    let _ = sched_setaffinity(Some(thread), &own_choice);
    outcome
}

/// Sets where this thread runs, and how it is scheduled. Failing only makes it slower.
fn run_on(processors: &[usize], policy: libc::c_int) {
    let _ = sched_setaffinity(None, &set_of(processors));
    // SAFETY: all zeros are the parameters of both policies that are used, and the kernel only
    // reads them.
    unsafe { libc::sched_setscheduler(0, policy, &std::mem::zeroed()) };
}

fn set_of(processors: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    for &processor in processors {
        set.set(processor);
    }
    set
}
