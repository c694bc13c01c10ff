//! The build thread. It takes every answer that has come since it last looked, makes one edition of them, and
//! publishes that. Its work can take seconds, which must not delay any question to the source.

use std::sync::{Arc, mpsc};
use std::time::SystemTime;

use anyhow::{Context, anyhow};
use nsswarm_core::config::Config;
use nsswarm_core::edition::Edition;
use nsswarm_core::failure::Failure;
use nsswarm_core::question::{Answer, Question, Verdicts};
use nsswarm_core::saved::Saved;
use nsswarm_core::steering::{Pin, Steer, Steered, Steering};
use nsswarm_host::memory;
use tokio::runtime::Handle;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::maker::{Maker, Standing};
use super::peer::Reply;
use super::steer;
use crate::order::Done;
use crate::publish::durable::steering_file;
use crate::publish::output::{Publication, Subscriber};
use crate::publish::{Publisher, durable};

pub enum Task {
    /// With `is_urgent`, a command waits for the result to reach the disk.
    Take {
        answer: Box<Answer<Reply>>,
        is_urgent: bool,
    },
    Seed(Box<Saved>),
    Reload(Arc<Config>),
    Steer(Steer, Done),
    /// Write what was put off, and end.
    Stop,
}

/// What the build thread tells the engine after each round.
pub struct Progress {
    pub verdicts: Verdicts,
    /// The command whose order this round carried out, and how that went.
    pub obeyed: Option<(Done, Result<(), String>)>,
    /// Whether lookups now see other data.
    pub is_changed: bool,
    /// Whether this is the first round under a configuration.
    pub is_first: bool,
    pub standing: Standing,
    pub served: Served,
}

/// What lookups see. It lags behind the standing while there is no room for a new edition.
#[derive(Clone)]
pub struct Served {
    pub edition: Option<Edition>,
    pub checked: Option<SystemTime>,
    pub problem: Option<String>,
    pub steering: Steering,
}

impl Served {
    pub fn by(publisher: &Publisher) -> Self {
        let current = publisher.current();
        Self {
            edition: current.edition().cloned(),
            checked: current.checked(),
            problem: publisher.live_problem(),
            steering: current.steering.clone(),
        }
    }
}

/// What the thread is given to publish with.
pub struct Outlets {
    pub publisher: Publisher,
    /// The subscriber that writes the durable folder.
    pub disk: Arc<dyn Subscriber>,
    /// The subscriber that records the editions.
    pub history: Arc<dyn Subscriber>,
    /// A runtime on which this thread can wait.
    pub runtime: Handle,
}

struct Builder {
    outlets: Outlets,
    config: Arc<Config>,
    maker: Maker,
    steering: Steering,
    /// What the maker gave last, and what the steering made of it.
    applied: Option<(Edition, Edition)>,
    steered: Steered,
    is_confirmed: bool,
    urgency: u64,
    deletions: u64,
    progress: UnboundedSender<Progress>,
}

/// Starts the thread, which goes on from what the publisher restored.
pub fn spawn(
    outlets: Outlets,
) -> std::io::Result<(mpsc::Sender<Task>, UnboundedReceiver<Progress>)> {
    let (tasks, inbox) = mpsc::channel();
    let (progress, reports) = unbounded_channel();
    std::thread::Builder::new()
        .name("build".into())
        .spawn(move || {
            let Publication {
                config,
                mut saved,
                steering,
                ..
            } = outlets.publisher.current().clone();
            durable::restore_basis(&mut saved);
            let maker = Maker::new(&config, saved);
            Builder {
                outlets,
                config,
                maker,
                steering,
                applied: None,
                steered: Steered::Nothing,
                is_confirmed: false,
                urgency: 0,
                deletions: 0,
                progress,
            }
            .run(&inbox);
        })?;
    Ok((tasks, reports))
}

impl Builder {
    fn run(mut self, inbox: &mpsc::Receiver<Task>) {
        self.publish(Verdicts::new(), true);
        while let Ok(first) = inbox.recv() {
            let mut answers = Vec::new();
            for task in std::iter::once(first).chain(inbox.try_iter()) {
                if let Task::Take { answer, is_urgent } = task {
                    self.urgency += u64::from(is_urgent);
                    answers.push(*answer);
                    continue;
                }
                self.take(std::mem::take(&mut answers));
                self.urgency += 1;
                match task {
                    Task::Seed(seed) => {
                        self.keep_steering_of(&seed);
                        self.maker.seed(*seed);
                        self.publish(Verdicts::new(), false);
                    }
                    Task::Reload(config) => {
                        self.maker.reload(&config);
                        self.config = config;
                        self.applied = None;
                        self.publish(Verdicts::new(), true);
                    }
                    Task::Steer(order, done) => self.steer(&order, done),
                    Task::Stop | Task::Take { .. } => return self.publish(Verdicts::new(), false),
                }
            }
            self.take(answers);
        }
    }

    fn take(&mut self, answers: Vec<Answer<Reply>>) {
        if answers.is_empty() {
            return;
        }
        let scheduled = answers
            .iter()
            .filter(|answer| !matches!(answer.asking.question, Question::Find(_)));
        let scheduled: Vec<_> = scheduled.map(|answer| answer.asking.serial).collect();
        let verdicts = self.maker.take(answers);
        self.is_confirmed |= verdicts
            .iter()
            .any(|(serial, verdict)| verdict.is_ok() && scheduled.contains(serial));
        self.publish(verdicts, false);
    }

    /// A head that has lost its disk keeps the blocks and the pin of its last bundle.
    fn keep_steering_of(&mut self, seed: &Saved) {
        let Some(edition) = &seed.edition else {
            return;
        };
        if self.config.publish.is_none() {
            return;
        }
        self.steering = steering_file::restore(Some(edition), true);
        if let Some(id) = &seed.state.pinned_by_head {
            self.steering.pin = Some(Pin {
                id: id.clone(),
                edition: edition.clone(),
            });
        }
        if let Err(error) = steering_file::store(&self.steering) {
            tracing::warn!("{error:#}");
        }
    }

    /// An order is carried out before it is stored, since a block must not wait for a disk.
    fn steer(&mut self, order: &Steer, done: Done) {
        let obeyed = self.obey(order);
        let (mut progress, published) = self.round(Verdicts::new(), false);
        let mut result = obeyed.and_then(|()| self.store_steering(order));
        if let Err(cause) = published {
            result = result.and(Err(anyhow!(cause)));
        }
        progress.obeyed = Some((done, result.map_err(|error| format!("{error:#}"))));
        let _ = self.progress.send(progress);
    }

    fn obey(&mut self, order: &Steer) -> anyhow::Result<()> {
        if let Steer::Pin(_) = order {
            self.outlets
                .runtime
                .block_on(self.outlets.history.flushed());
        }
        let latest = self.maker.standing().saved.edition;
        let steering = steer::obeyed(
            &self.steering,
            order,
            latest.as_ref(),
            self.config.publish.is_some(),
        )?;
        let steered = if steering.pinned_id() != self.steering.pinned_id() {
            Steered::Edition
        } else if steering.blocked != self.steering.blocked {
            Steered::Blocks
        } else {
            return Ok(());
        };
        steer::log(order);
        self.steered = self.steered.max(steered);
        self.steering = steering;
        self.applied = None;
        Ok(())
    }

    fn store_steering(&self, order: &Steer) -> anyhow::Result<()> {
        // A start takes the stored snapshot for the pinned one, so that must reach the disk first.
        if let Steer::Pin(_) = order {
            self.outlets.runtime.block_on(self.outlets.disk.flushed());
        }
        steering_file::store(&self.steering)
            .context("the order is in force, but a restart would lose it")
    }

    fn publish(&mut self, verdicts: Verdicts, is_first: bool) {
        let (progress, _) = self.round(verdicts, is_first);
        let basis = progress.standing.saved.basis.clone();
        let _ = self.progress.send(progress);
        if let Some(basis) = basis {
            basis.entries.prepare_for_searches();
        }
        memory::give_back();
    }

    /// Publishes what the maker has now.
    fn round(
        &mut self,
        mut verdicts: Verdicts,
        is_first: bool,
    ) -> (Progress, Result<bool, String>) {
        let standing = self.maker.standing();
        // After a crash no check brings a deletion back, and while the guard holds no full fetch makes up for lost entries.
        if standing.deletions != self.deletions || standing.saved.state.hold.is_some() {
            self.urgency += 1;
        }
        self.deletions = standing.deletions;
        if standing.saved.edition.is_some() && self.outlets.publisher.current().edition().is_none()
        {
            self.save_first(&standing.saved);
        }
        let publication = self.publication(standing.saved.clone());
        let published = self.outlets.publisher.publish(publication);
        if let Err(cause) = &published {
            for (_, verdict) in verdicts.iter_mut().filter(|(_, verdict)| verdict.is_ok()) {
                *verdict = Err(Failure::rejected(cause));
            }
        }
        let served = Served::by(&self.outlets.publisher);
        let progress = Progress {
            verdicts,
            obeyed: None,
            is_changed: published == Ok(true),
            is_first,
            standing,
            served,
        };
        (progress, published)
    }

    /// Once a node has said that it is ready, a power cut must not leave it with an empty disk. The basis can follow.
    fn save_first(&mut self, saved: &Saved) {
        let publication = self.publication(Saved {
            basis: None,
            ..saved.clone()
        });
        self.outlets.disk.offer(&publication);
        self.outlets.runtime.block_on(self.outlets.disk.flushed());
        self.urgency += 1;
    }

    /// The edition to serve for `latest`. Most checks change nothing, and then it is not made again.
    fn choose_served(&mut self, latest: &Edition) -> Edition {
        if let Some((earlier, steered)) = &self.applied
            && earlier.serves_the_same(latest)
        {
            return Edition {
                skipped: Arc::clone(&latest.skipped),
                ..steered.clone()
            };
        }
        let steered = self
            .steering
            .applied_to(latest, self.config.publish.is_some());
        if !steered.serves_the_same(latest) {
            self.applied = Some((latest.clone(), steered.clone()));
        }
        steered
    }

    fn publication(&mut self, mut saved: Saved) -> Publication {
        let latest = saved.edition.take();
        saved.edition = latest.as_ref().map(|latest| self.choose_served(latest));
        Publication {
            config: Arc::clone(&self.config),
            saved,
            latest,
            steering: self.steering.clone(),
            steered: self.steered,
            is_confirmed: self.is_confirmed,
            urgency: self.urgency,
        }
    }
}
