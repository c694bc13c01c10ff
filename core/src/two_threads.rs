//! Shares the work of a full build between two threads, so that a large site is ready sooner.

use std::sync::Mutex;
use std::{panic, thread};

/// With fewer users, a second thread saves too little. Tests take both ways with small sites.
const WORTH_A_THREAD: usize = if cfg!(test) { 8 } else { 5000 };

/// Gives the results of two jobs, which together take a pass over this many users. They run one
/// after the other if the users are few, or if no thread can be started.
pub fn join<A, B: Send>(
    users: usize,
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    if users < WORTH_A_THREAD {
        return (first(), second());
    }
    let second = Mutex::new(Some(second));
    let run_second = || {
        let job = second.lock().ok().and_then(|mut job| job.take());
        job.expect("only one thread takes it")()
    };
    thread::scope(|scope| {
        let beside = thread::Builder::new().spawn_scoped(scope, run_second);
        let first = first();
        let second = match beside {
            Ok(thread) => thread.join().unwrap_or_else(|it| panic::resume_unwind(it)),
            Err(_) => run_second(),
        };
        (first, second)
    })
}
