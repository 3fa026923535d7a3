//! The threads that serve one command's calls.

use std::{
    io,
    os::unix::thread::JoinHandleExt,
    sync::{
        Arc, LazyLock, Mutex, Once,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use super::Broker;
use crate::{sandbox::linux::init::drop_capabilities, sync::Locked};

/// The kernel wakes every idle worker for each call, so there are more only while some wait for a person or a peer.
const MOST_USUAL_WORKERS: usize = 4;
/// A worker that has served this many is serving a search or a build.
const CALLS_BEFORE_SETTLING: usize = 1000;
const MOST_WORKERS: usize = 256;
const TIME_TO_LEAVE: Duration = Duration::from_millis(100);

/// Those that weir may run on.
static PROCESSORS: LazyLock<Vec<usize>> = LazyLock::new(|| {
    let allowed = sched_getaffinity(None).unwrap_or_else(|_| CpuSet::new());
    (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)).collect()
});

/// Each worker leaves once the command's last process has. Dropping this wakes those that have not noticed.
pub struct Workers(Arc<Pool>);

#[derive(Default)]
struct Pool {
    threads: Mutex<Vec<JoinHandle<()>>>,
    idle: AtomicUsize,
    settled: AtomicUsize,
}

impl Workers {
    /// `connect` runs on the first worker, since it waits for the command's init.
    pub(super) fn start(
        connect: impl FnOnce() -> io::Result<Arc<Broker>> + Send + 'static,
    ) -> io::Result<Self> {
        let pool = Arc::new(Pool::default());
        let for_worker = pool.clone();
        pool.spawn(MOST_WORKERS, move || {
            // Root's command has few of root's rights, and nothing is done for it with more. Later workers inherit this.
            if let Ok(broker) = drop_capabilities(true).and_then(|()| connect()) {
                for_worker.work(&broker);
            }
        })?;
        Ok(Self(pool))
    }
}

impl Pool {
    fn spawn(&self, most: usize, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut threads = self.threads.locked();
        threads.retain(|thread| !thread.is_finished());
        if threads.len() < most {
            self.idle.fetch_add(1, SeqCst);
            let spawned = thread::Builder::new().name("broker".into()).spawn(work);
            threads.push(spawned.inspect_err(|_| _ = self.idle.fetch_sub(1, SeqCst))?);
        }
        Ok(())
    }

    fn work(self: &Arc<Self>, broker: &Arc<Broker>) {
        let usual_workers = PROCESSORS.len().clamp(2, MOST_USUAL_WORKERS);
        let mut calls_served = 0;
        while let Some(notification) = broker.listener.receive() {
            calls_served += 1;
            if calls_served == CALLS_BEFORE_SETTLING {
                self.settle_on_a_processor();
            }
            self.idle.fetch_sub(1, SeqCst);
            // The first call starts the command, which need not wait for a second worker.
            if calls_served > 1 {
                self.keep_one_idle(broker, usual_workers);
            }
            broker.serve(&notification, &|| self.keep_one_idle(broker, MOST_WORKERS));
            if calls_served == 1 {
                self.keep_one_idle(broker, usual_workers);
            }
            if self.idle.load(SeqCst) >= usual_workers {
                return;
            }
            self.idle.fetch_add(1, SeqCst);
        }
    }

    /// With a worker on each processor that waits its turn, a caller and its worker stay together, and neither has to
    /// wake an idle processor. That halves what a parallel search loses.
    fn settle_on_a_processor(&self) {
        if PROCESSORS.len() <= MOST_USUAL_WORKERS
            && let Some(&processor) = PROCESSORS.get(self.settled.fetch_add(1, SeqCst))
        {
            let mut only = CpuSet::new();
            only.set(processor);
            let _ = sched_setaffinity(None, &only);
            // SAFETY: all zeros are the parameters of this policy, and the kernel only reads them.
            unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
        }
    }

    fn keep_one_idle(self: &Arc<Self>, broker: &Arc<Broker>, most: usize) {
        if self.idle.load(SeqCst) == 0 {
            let (pool, broker) = (self.clone(), broker.clone());
            // With no new thread, calls only wait longer.
            drop(self.spawn(most, move || pool.work(&broker)));
        }
    }

    /// Returns whether any was still there.
    fn interrupt_all(&self) -> bool {
        static HANDLER: Once = Once::new();
        extern "C" fn do_nothing(_: libc::c_int) {}
        let mut threads = self.threads.locked();
        threads.retain(|thread| !thread.is_finished());
        for thread in threads.iter() {
            // SAFETY: the handler does nothing, and a thread's id is valid for as long as its handle is held.
            unsafe {
                HANDLER.call_once(|| {
                    let mut action: libc::sigaction = std::mem::zeroed();
                    action.sa_sigaction = do_nothing as *const () as usize;
                    libc::sigaction(libc::SIGRTMIN(), &action, std::ptr::null_mut());
                });
                libc::pthread_kill(thread.as_pthread_t(), libc::SIGRTMIN());
            }
        }
        !threads.is_empty()
    }
}

impl Drop for Workers {
    /// Before Linux 6.11 a worker goes on waiting for calls when nobody is left to make one.
    fn drop(&mut self) {
        let pool = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::sleep(TIME_TO_LEAVE).await;
                while pool.interrupt_all() {
                    tokio::time::sleep(TIME_TO_LEAVE).await;
                }
            });
        }
    }
}
