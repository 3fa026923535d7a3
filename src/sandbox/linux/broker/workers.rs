//! The threads that serve one command's calls.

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
    processors::{Seat, Traffic, run_anywhere},
};
use crate::{sandbox::linux::restriction::drop_capabilities, sync::Locked};

const MOST_WORKERS: usize = 256;
const TIME_TO_LEAVE: Duration = Duration::from_millis(100);

/// Each worker leaves once the command's last process has. Dropping this wakes those that have not noticed.
pub struct Workers(Arc<Pool>);

#[derive(Default)]
struct Pool {
    threads: Mutex<Vec<JoinHandle<()>>>,
    idle: AtomicUsize,
    traffic: Traffic,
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
        let mut seat = Seat::new(&self.traffic);
        while let Some(notification) = broker.listener.receive() {
            seat.adjust_to(notification.pid);
            let usual_workers = seat.usual_workers();
            self.idle.fetch_sub(1, SeqCst);
            self.keep_one_idle(broker, usual_workers);
            broker.serve(&notification, seat.processor_for_caller(), &|| {
                self.keep_one_idle(broker, MOST_WORKERS)
            });
            if self.idle.load(SeqCst) >= usual_workers {
                return;
            }
            self.idle.fetch_add(1, SeqCst);
        }
    }

    fn keep_one_idle(self: &Arc<Self>, broker: &Arc<Broker>, most: usize) {
        if self.idle.load(SeqCst) == 0 {
            let (pool, broker) = (self.clone(), broker.clone());
            // With no new thread, calls only wait longer.
            drop(self.spawn(most, move || {
                run_anywhere();
                pool.work(&broker);
            }));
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
