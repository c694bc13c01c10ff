//! Where an edition goes. The `Publisher` writes the live files and the cache, and then offers the
//! publication to every `Output`. To add an output, implement that trait and list it in
//! `daemon.rs`.

mod access;
pub(crate) mod automount;
mod background;
pub(crate) mod bundle;
pub(crate) mod live;
mod markers;
mod publisher;
mod retired;
pub(crate) mod root_files;

use std::pin::Pin;
use std::sync::Arc;

pub(crate) use self::background::Background;
pub(crate) use self::publisher::Publisher;
use crate::node::Publication;

/// Ends when an output has all that was offered so far, or with why it has not.
pub(crate) type Acknowledgement = Pin<Box<dyn Future<Output = Result<(), String>> + Send>>;

pub(crate) trait Output: Send + Sync {
    /// It is called often with nothing new, and must not wait for anything.
    fn offer(&self, publication: &Publication);

    /// What is wrong with the output, and the cure.
    fn problem(&self) -> Option<String>;

    /// What the output has left out, though it works.
    fn warnings(&self) -> Vec<String> {
        Vec::new()
    }

    /// Whether permission depends on it, as the logins of a head's nodes do on its bundle. A problem
    /// of such an output makes the node degraded, and that of any other is a warning.
    fn is_essential(&self) -> bool;

    /// An output that is done when `offer` returns need not implement this.
    fn acknowledged(&self) -> Acknowledgement {
        let problem = self.problem().filter(|_| self.is_essential());
        Box::pin(async { problem.map_or(Ok(()), Err) })
    }
}

/// Which outputs a command must reach before it may report success.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// The essential ones.
    Logins,
    All,
}

#[derive(Clone)]
pub(crate) struct Outputs(pub Vec<Arc<dyn Output>>);

impl Outputs {
    /// Each output's problem and warnings.
    pub(crate) fn problems(&self) -> impl Iterator<Item = String> {
        let outputs = self.0.iter();
        outputs.flat_map(|output| output.problem().into_iter().chain(output.warnings()))
    }

    pub(crate) fn essential_problem(&self) -> Option<String> {
        let mut essential = self.0.iter().filter(|output| output.is_essential());
        essential.find_map(|output| output.problem())
    }

    /// Waits for the outputs within `reach`, and gives the first error.
    pub(crate) fn acknowledged(
        &self,
        reach: Reach,
    ) -> impl Future<Output = Result<(), String>> + use<> {
        let is_within = |output: &&Arc<dyn Output>| reach == Reach::All || output.is_essential();
        let outputs = self.0.iter().filter(is_within);
        let acknowledgements = Vec::from_iter(outputs.map(|output| output.acknowledged()));
        async move {
            let mut result = Ok(());
            for acknowledgement in acknowledgements {
                result = result.and(acknowledgement.await);
            }
            result
        }
    }
}
