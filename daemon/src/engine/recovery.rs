//! What a node reads besides its feed when it starts: a head its own folder, and a node with no
//! data its seed.

use std::sync::Arc;

use nsswarm_core::Failure;

use super::build_thread::Task;
use super::{Engine, Event};
use crate::bundle::{self, Offer, Published};

/// The reading may hang on a mount, so it runs beside the engine.
#[derive(Default)]
pub(super) struct Recovery {
    pub is_reading: bool,
    /// A head's first reading must end before it syncs or obeys an admin, since the guard and the
    /// command both need what it finds. These tasks wait for that.
    pub deferred: Option<Vec<Task>>,
}

#[derive(Default)]
pub(super) struct Found {
    published: Option<Published>,
    seed: Option<Result<Offer, Failure>>,
}

impl Engine {
    /// Begins a reading, if one is needed and none is under way.
    pub(super) fn recover(&mut self) {
        let own_line = self.view.to_inspect.clone();
        let wants_seed = self.view.latest.is_none() && self.config.seed.is_some();
        if self.recovery.is_reading || (own_line.is_none() && !wants_seed) {
            return;
        }
        self.recovery.is_reading = true;
        let config = Arc::clone(&self.config);
        self.events.spawn(async move {
            let mut found = Found::default();
            if let Some(own_line) = own_line {
                found.published = Some(bundle::inspect_own_folder(&config, &own_line).await);
            }
            if let Some(seed) = &config.seed
                && wants_seed
                && !matches!(found.published, Some(Published::Intact(_)))
            {
                found.seed = Some(bundle::seed(seed, &config).await);
            }
            Event::Recovered(Box::new(found))
        });
    }

    /// Hands on what a reading has found, and then the tasks that waited for it.
    pub(super) fn after_recovery(&mut self, found: Found) {
        let mut tasks = Vec::from_iter(found.published.map(Task::Published));
        match found.seed {
            Some(Ok(seed)) => {
                self.reporter.seed = None;
                tasks.push(Task::Seed(Box::new(seed)));
            }
            Some(Err(cause)) => self.reporter.seed = Some(format!("the seed is not used: {cause}")),
            None => {}
        }
        self.recovery.is_reading = false;
        tasks.extend(self.recovery.deferred.take().unwrap_or_default());
        for task in tasks {
            let _ = self.tasks.send(task);
        }
        self.report();
    }
}
