//! The threads that serve one command's system calls.

use std::{
    io,
    os::unix::thread::JoinHandleExt,
    sync::{
        Arc, Mutex, Once,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{
    Broker,
    processors::{WorkerActivity, WorkerPlacement, run_anywhere},
};
use crate::{sandbox::linux::restriction::drop_capabilities, sync::Locked};

const MAX_WORKERS: usize = 256;
const TIME_TO_EXIT: Duration = Duration::from_millis(100);

/// A handle on the worker threads of one broker.
///
/// Each worker exits once the command's last process has. Dropping this wakes those that have not
/// noticed.
pub struct BrokerWorkers(Arc<WorkerPool>);

#[derive(Default)]
struct WorkerPool {
    threads: Mutex<Vec<JoinHandle<()>>>,
    idle: AtomicUsize,
    activity: WorkerActivity,
}

impl BrokerWorkers {
    /// Starts the first worker. `connect` runs on that thread, since it waits for the command to
    /// send its listener.
    pub(super) fn start(
        connect: impl FnOnce() -> io::Result<Arc<Broker>> + Send + 'static,
    ) -> io::Result<Self> {
        let pool = Arc::new(WorkerPool::default());
        let for_worker = pool.clone();
        pool.spawn(MAX_WORKERS, move || {
            // A command run by root keeps few capabilities, and the broker must act with no more
            // than those. Later workers inherit this.
            if let Ok(broker) = drop_capabilities(true).and_then(|()| connect()) {
                for_worker.work(&broker);
            }
        })?;
        Ok(Self(pool))
    }
}

impl WorkerPool {
    /// Starts a worker thread, unless there are already `max` of them.
    fn spawn(&self, max: usize, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let mut threads = self.threads.locked();
        threads.retain(|thread| !thread.is_finished());
        if threads.len() < max {
            self.idle.fetch_add(1, SeqCst);
            let spawned = thread::Builder::new().name("broker".into()).spawn(work);
            if spawned.is_err() {
                self.idle.fetch_sub(1, SeqCst);
            }
            threads.push(spawned?);
        }
        Ok(())
    }

    fn work(self: &Arc<Self>, broker: &Arc<Broker>) {
        let mut placement = WorkerPlacement::new(&self.activity);
        while let Some(notification) = broker.listener.receive() {
            placement.adjust_to(notification.pid);
            let usual_workers = placement.usual_workers();
            self.idle.fetch_sub(1, SeqCst);
            self.keep_one_idle(broker, usual_workers);
            broker.serve(&notification, placement.processor_for_caller(), &|| {
                self.keep_one_idle(broker, MAX_WORKERS)
            });
            if self.idle.load(SeqCst) >= usual_workers {
                return;
            }
            self.idle.fetch_add(1, SeqCst);
        }
    }

    fn keep_one_idle(self: &Arc<Self>, broker: &Arc<Broker>, max: usize) {
        if self.idle.load(SeqCst) == 0 {
            let (pool, broker) = (self.clone(), broker.clone());
            // With no new thread, calls only wait longer.
            drop(self.spawn(max, move || {
                run_anywhere();
                pool.work(&broker);
            }));
        }
    }

    /// Interrupts each worker with a signal. Returns whether any was still running.
    fn interrupt_all(&self) -> bool {
        static HANDLER: Once = Once::new();
        extern "C" fn do_nothing(_: libc::c_int) {}
        let mut threads = self.threads.locked();
        threads.retain(|thread| !thread.is_finished());
        for thread in threads.iter() {
            // SAFETY: the handler does nothing, and a thread's id is valid for as long as its
            // handle is held.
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

impl Drop for BrokerWorkers {
    /// Wakes the workers, which before Linux 6.11 keep waiting even when no process is left to make
    /// a call.
    fn drop(&mut self) {
        let pool = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                tokio::time::sleep(TIME_TO_EXIT).await;
                while pool.interrupt_all() {
                    tokio::time::sleep(TIME_TO_EXIT).await;
                }
            });
        }
    }
}
