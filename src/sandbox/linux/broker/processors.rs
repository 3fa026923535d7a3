//! Keeping a caller and its worker on one processor, since waking an idle one takes longer than the rest of a call.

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

/// The kernel wakes every idle worker for each call, so there are more only while some wait for a person or a peer.
const MOST_USUAL_WORKERS: usize = 4;
/// A thread that makes this many calls in a row is working alone, as an archiver does.
const CALLS_OF_A_LONE_THREAD: usize = 200;
/// A shell makes about this many calls to start. A second worker would only slow a command that ends by then.
const CALLS_OF_A_START: usize = 24;
/// A worker that has served this many for several threads is serving a search or a build.
const CALLS_BEFORE_SETTLING: usize = 1000;
/// A worker that follows a lone thread lets the kernel move them this often, in case their processor has become busy.
const CALLS_BETWEEN_MOVES: usize = 256;

/// Those that weir may run on.
static PROCESSORS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap_or_else(|_| CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)).collect()
});

/// What the workers of one command know of its callers and of each other.
#[derive(Default)]
pub struct Traffic {
    has_started: AtomicBool,
    last_caller: AtomicU32,
    calls_in_a_row: AtomicUsize,
    settled_on: Mutex<BTreeSet<usize>>,
}

/// Where one worker runs.
pub struct Seat<'a> {
    traffic: &'a Traffic,
    manner: Manner,
    calls_in_this_manner: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Anywhere,
    /// With a worker on each processor that waits its turn, every caller finds one where it is.
    Settled(usize),
    /// It is the only worker, and the one busy thread runs on this processor too.
    Following(usize),
}

impl<'a> Seat<'a> {
    pub fn new(traffic: &'a Traffic) -> Self {
        Self { traffic, manner: Manner::Anywhere, calls_in_this_manner: 0 }
    }

    /// To be called for each call, before it is served.
    pub fn adjust_to(&mut self, caller: u32) {
        if self.traffic.last_caller.swap(caller, Relaxed) != caller {
            self.traffic.calls_in_a_row.store(0, Relaxed);
        }
        let is_alone = self.traffic.calls_in_a_row.fetch_add(1, Relaxed) >= CALLS_OF_A_LONE_THREAD;
        self.calls_in_this_manner += 1;
        if self.calls_in_this_manner == CALLS_OF_A_START {
            self.traffic.has_started.store(true, Relaxed);
        }
        let manner = match self.manner {
            Manner::Following(_)
                if !is_alone || self.calls_in_this_manner == CALLS_BETWEEN_MOVES =>
            {
                Manner::Anywhere
            }
            Manner::Anywhere | Manner::Settled(_) if is_alone => Manner::Following(sched_getcpu()),
            Manner::Anywhere if self.calls_in_this_manner == CALLS_BEFORE_SETTLING => {
                self.free_processor().map_or(Manner::Anywhere, Manner::Settled)
            }
            manner => manner,
        };
        if manner != self.manner {
            self.leave();
            (self.manner, self.calls_in_this_manner) = (manner, 0);
            match manner {
                Manner::Anywhere => run_on(&PROCESSORS, libc::SCHED_OTHER),
                Manner::Settled(processor) | Manner::Following(processor) => {
                    run_on(&[processor], libc::SCHED_BATCH)
                }
            }
        }
    }

    pub fn usual_workers(&self) -> usize {
        if !self.traffic.has_started.load(Relaxed)
            || self.traffic.calls_in_a_row.load(Relaxed) > CALLS_OF_A_LONE_THREAD
        {
            return 1;
        }
        PROCESSORS.len().clamp(2, MOST_USUAL_WORKERS)
    }

    /// The processor to keep the caller on while it is handed a file, if there is one.
    pub fn processor_for_caller(&self) -> Option<usize> {
        if let Manner::Following(processor) = self.manner { Some(processor) } else { None }
    }

    fn free_processor(&self) -> Option<usize> {
        let mut taken = self.traffic.settled_on.locked();
        let is_small_machine = PROCESSORS.len() <= MOST_USUAL_WORKERS;
        PROCESSORS.iter().copied().find(|&processor| is_small_machine && taken.insert(processor))
    }

    fn leave(&self) {
        if let Manner::Settled(processor) = self.manner {
            self.traffic.settled_on.locked().remove(&processor);
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.leave();
    }
}

/// A new thread has the processor of the one that started it.
pub fn run_anywhere() {
    run_on(&PROCESSORS, libc::SCHED_OTHER);
}

/// Runs `work` while a thread that is stopped in a system call is held to one processor, so that it never sees that.
pub fn while_held_to<T>(processor: usize, thread: u32, work: impl FnOnce() -> T) -> T {
    let own_choice = Pid::from_raw(thread as i32)
        .and_then(|thread| Some((thread, sched_getaffinity(Some(thread)).ok()?)));
    let Some((thread, own_choice)) = own_choice.filter(|(_, choice)| choice.is_set(processor))
    else {
        return work();
    };
    let _ = sched_setaffinity(Some(thread), &set_of(&[processor]));
    let outcome = work();
    let _ = sched_setaffinity(Some(thread), &own_choice);
    outcome
}

/// Sets where this thread runs, and how it is scheduled. Failing only makes it slower.
fn run_on(processors: &[usize], policy: libc::c_int) {
    let _ = sched_setaffinity(None, &set_of(processors));
    // SAFETY: all zeros are the parameters of both policies that are used, and the kernel only reads them.
    unsafe { libc::sched_setscheduler(0, policy, &std::mem::zeroed()) };
}

fn set_of(processors: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    for &processor in processors {
        set.set(processor);
    }
    set
}
