//! Puts each host to its oracle after a step, and to a full build at the end.

use std::time::Duration;

use nsswarm_core::{Edition, LoginFacts, Pipeline, Progress, SourceId, StoredSource};

use super::{HEADS, HOSTS, Member, World};
use crate::simulation::directory::{LONGEST_LAG, SOURCES};
use crate::simulation::disk::Room;
use crate::simulation::oracle::{Oracle, SourceOracle, Verdict};
use crate::simulation::step::{Event, Step, Wanted};

impl World {
    pub(super) fn check(&mut self, index: usize) -> Verdict {
        let Member {
            host,
            daemon,
            oracle,
            ..
        } = &mut self.members[index];
        let view = daemon.node.view();
        let surroundings = host.surroundings.lock();
        oracle.has_unsaved_news = view.store_failure.is_some();
        for (oracle, directory) in oracle.sources.iter_mut().zip(&self.directories) {
            oracle.check_accounts(&view, directory)?;
            oracle.check_logins(&view, directory)?;
        }
        Oracle::check_precedence(&view)?;
        oracle.check_head_blocks(&view, &self.unblocked)?;
        oracle.check_pin(&view, &self.snapshots)?;
        if view.problem.is_none() {
            oracle.check_blocks(&surroundings.blocks, "on a node that does not say so")?;
        }
        if let Some(Ok(blocks)) = &surroundings.published {
            oracle.check_blocks(blocks, "in the bundle")?;
        }
        // A server may lag. A pinned bundle's time is that of the head's latest edition.
        let is_pinned = view
            .state
            .bundle
            .as_ref()
            .is_some_and(|it| it.info.pinned.is_some());
        if let Some(checked) = view.state.checked()
            && !self.has_stepped_clock
            && !is_pinned
            && (view.merge.is_some() || index > HEADS)
        {
            for directory in &self.directories {
                SourceOracle::check_deletions(&view, directory, checked.wall - LONGEST_LAG)?;
            }
        }
        Ok(())
    }

    /// What a new node makes of the directories as they are now.
    fn full_build(&self) -> Edition {
        let stored = self
            .directories
            .iter()
            .zip(&self.members[0].host.config.sources)
            .map(|(directory, source)| {
                let all = directory.read(directory.latest(), |_, _| true);
                StoredSource {
                    progress: Progress {
                        name: source.name.clone(),
                        logins: LoginFacts::Flags,
                        ..Progress::default()
                    },
                    replica: Some(all.entries.completed(&all.hashes, None).into()),
                }
            });
        let pipeline = Pipeline::new(
            &self.members[0].host.config,
            stored.collect(),
            None,
            Vec::new(),
        );
        pipeline.edition().unwrap().clone()
    }

    /// Mends every disk and clock, lets the admin do what the nodes ask for, and checks that each
    /// then serves a full build of the directory.
    pub(in crate::simulation) fn settle(&mut self) -> Verdict {
        self.wait(Duration::from_hours(50));
        let sync = |source, wanted| Event::Sync {
            source: SourceId(source),
            wanted,
            server: 0,
        };
        let full_build = self.full_build();
        for index in 0..HOSTS {
            self.members[index].host.fuse.set(None);
            let mending = [
                Event::StoreHas(Room::Plenty),
                Event::PublishedFolderHas(Room::Plenty),
                Event::RunIsFull(false),
                Event::StepClock { seconds: 0 },
                Event::Reload,
                sync(0, Wanted::All),
                sync(1, Wanted::All),
                Event::Unpin,
            ];
            for event in mending {
                self.take(&Step::On(index, event))?;
            }
            let view = self.members[index].daemon.node.view();
            if view.problem.is_some() || view.sources.iter().any(|it| it.refusal.is_some()) {
                for source in 0..SOURCES {
                    self.take(&Step::On(index, sync(source, Wanted::AllByForce)))?;
                }
            }
            let view = self.members[index].daemon.node.view();
            let is_equal = |served: &Edition| match index <= HEADS {
                true => served.serves_the_same(&full_build),
                false => served.id() == full_build.id(),
            };
            if !view.served.edition.as_ref().is_some_and(is_equal) || view.store_failure.is_some() {
                return Err(format!(
                    "host {index} does not serve and store a full build"
                ));
            }
        }
        Ok(())
    }
}
