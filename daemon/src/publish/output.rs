//! How an output hears of editions. To add one, implement [`Output`] and list it in `daemon.rs`.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use nsswarm_core::config::Config;
use nsswarm_core::edition::Edition;
use nsswarm_core::saved::Saved;
use nsswarm_core::steering::{Steered, Steering};
use parking_lot::Mutex;

use super::worker::{self, Worker};

/// What the node serves now. Outputs get it at the start, and after every change, check and reload.
#[derive(Clone)]
pub struct Publication {
    pub config: Arc<Config>,
    /// Its edition is the one being served, with any pin and a head's blocks.
    pub saved: Saved,
    /// The edition that the source gives. `None` in what a start restores.
    pub latest: Option<Edition>,
    pub steering: Steering,
    pub steered: Steered,
    /// Whether a check or a full fetch has succeeded since the start. Until then the edition may be older than one
    /// that this node served before a power cut.
    pub is_confirmed: bool,
    /// This grows whenever an output must not put its writing off.
    pub urgency: u64,
}

impl Publication {
    /// `None` until the node has data.
    pub fn edition(&self) -> Option<&Edition> {
        self.saved.edition.as_ref()
    }

    /// When the edition was last known to be current.
    pub fn checked(&self) -> Option<SystemTime> {
        self.saved.state.checked
    }
}

/// Something that is written from editions. It is called often with nothing new, and should then do little.
pub trait Output: Send + 'static {
    /// An error is shown as a warning until a later call succeeds.
    fn write(&mut self, publication: &Publication) -> anyhow::Result<()>;

    /// When to call `write` again with the same publication, if it has put something off.
    fn due(&self) -> Option<Instant> {
        None
    }
}

pub type Flush = Pin<Box<dyn Future<Output = ()> + Send>>;

/// An output as the publisher and the status see it.
pub trait Subscriber: Send + Sync {
    fn offer(&self, publication: &Publication);

    /// What is wrong with the output, and the cure.
    fn problem(&self) -> Option<String>;

    /// Whether a problem means that the node fails at its job, as a head does that cannot publish.
    fn is_essential(&self) -> bool {
        false
    }

    /// Ends when what was offered so far is written or put off, or has taken too long.
    fn flushed(&self) -> Flush {
        Box::pin(async {})
    }
}

/// Runs an output before a change counts as published. It suits small files under /run, and nothing that can hang.
pub struct AtOnce<O> {
    output: Mutex<O>,
    cure: &'static str,
    problem: Mutex<Option<String>>,
}

impl<O: Output> AtOnce<O> {
    /// `cure` follows the cause when a write fails.
    pub fn new(output: O, cure: &'static str) -> Self {
        Self {
            output: Mutex::new(output),
            cure,
            problem: Mutex::default(),
        }
    }
}

impl<O: Output> Subscriber for AtOnce<O> {
    fn offer(&self, publication: &Publication) {
        let written = self.output.lock().write(publication);
        let mut problem = self.problem.lock();
        *problem = worker::problem_of(written, self.cure, problem.as_deref());
    }

    fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }
}

/// Runs an output on a thread of its own, which skips to the latest publication when it falls behind.
pub struct InBackground {
    worker: Worker<Publication>,
    is_essential: bool,
}

impl InBackground {
    /// `name` names the thread, and `cure` follows the cause when a write fails.
    pub fn new(name: &str, mut output: impl Output, cure: &'static str) -> Self {
        let work = move |publication: &Publication| {
            output.write(publication)?;
            Ok(output.due())
        };
        Self {
            worker: Worker::spawn(name, cure, work),
            is_essential: false,
        }
    }

    pub fn essential(self) -> Self {
        Self {
            is_essential: true,
            ..self
        }
    }
}

impl Subscriber for InBackground {
    fn offer(&self, publication: &Publication) {
        self.worker.submit(publication.clone());
    }

    fn problem(&self) -> Option<String> {
        self.worker.problem()
    }

    fn is_essential(&self) -> bool {
        self.is_essential
    }

    fn flushed(&self) -> Flush {
        Box::pin(self.worker.flushed())
    }
}
