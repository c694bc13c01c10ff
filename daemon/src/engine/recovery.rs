//! What a node reads besides its feed when it starts: a head its own folder, and a node with no
//! data its seed.

use std::sync::Arc;

use nsswarm_core::config::Config;
use nsswarm_core::failure::Failure;

use super::build_thread::Task;
use crate::bundle::{self, Offer, Published};
use crate::node::View;

/// The reading may hang on a mount, so it runs beside the engine.
#[derive(Default)]
pub(super) struct Recovery {
    is_reading: bool,
    /// A head's first reading must end before it syncs or obeys an admin, since the guard and the
    /// command both need what it finds. These tasks wait for that.
    deferred: Option<Vec<Task>>,
}

pub(super) struct Found {
    published: Option<Published>,
    pub seed: Option<Result<Offer, Failure>>,
}

impl Recovery {
    /// The first reading under a configuration, if there is anything to read.
    pub fn begin(
        &mut self,
        config: &Arc<Config>,
        view: &View,
    ) -> Option<impl Future<Output = Found> + use<>> {
        self.is_reading = false;
        self.deferred = view.to_inspect.as_ref().map(|_| Vec::new());
        self.retry(config, view)
    }

    /// A further reading, if one is still needed and none is under way.
    pub fn retry(
        &mut self,
        config: &Arc<Config>,
        view: &View,
    ) -> Option<impl Future<Output = Found> + use<>> {
        let own_line = view.to_inspect.clone();
        let wants_seed = view.latest.is_none() && config.seed.is_some();
        if self.is_reading || (own_line.is_none() && !wants_seed) {
            return None;
        }
        self.is_reading = true;
        let config = Arc::clone(config);
        Some(async move {
            let mut found = Found {
                published: None,
                seed: None,
            };
            if let Some(own_line) = own_line {
                found.published = Some(bundle::inspect_own_folder(&config, &own_line).await);
            }
            if let Some(seed) = &config.seed
                && wants_seed
                && !matches!(found.published, Some(Published::Intact(_)))
            {
                found.seed = Some(bundle::seed(seed, &config).await);
            }
            found
        })
    }

    pub fn holds_back(&self) -> bool {
        self.deferred.is_some()
    }

    /// Gives the task back, unless it must wait.
    pub fn defer(&mut self, task: Task) -> Option<Task> {
        match &mut self.deferred {
            Some(deferred) => {
                deferred.push(task);
                None
            }
            None => Some(task),
        }
    }

    /// The tasks that follow from a reading, and those that waited for it.
    pub fn finish(&mut self, found: Found) -> Vec<Task> {
        self.is_reading = false;
        let mut tasks = Vec::from_iter(found.published.map(Task::Published));
        if let Some(Ok(seed)) = found.seed {
            tasks.push(Task::Seed(Box::new(seed)));
        }
        tasks.extend(self.deferred.take().into_iter().flatten());
        tasks
    }
}
