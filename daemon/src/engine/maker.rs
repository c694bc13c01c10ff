//! What makes this node's editions: the replica of a source, or the follower of a head.

use std::time::{Duration, Instant, SystemTime};

use nsswarm_core::config::{Config, Source};
use nsswarm_core::failure::Failure;
use nsswarm_core::question::{Answer, Verdicts};
use nsswarm_core::replica::Replica;
use nsswarm_core::saved::Saved;
use nsswarm_host::huge_pages;

use super::peer::Reply;
use crate::bundle::Follower;

pub enum Maker {
    Replica(Box<Replica>),
    Follower(Box<Follower>),
}

/// What the engine needs to know of the maker, to ask the next question and to report.
#[derive(Clone, Default)]
pub struct Standing {
    pub saved: Saved,
    /// Whether anything short of a full fetch can be applied.
    pub can_update: bool,
    /// Why the source's last word was not taken in whole.
    pub refusal: Option<String>,
    pub hold_ends_in: Option<Duration>,
    pub warnings: Vec<String>,
    /// This grows with each deletion that is taken.
    pub deletions: u64,
}

impl Maker {
    pub fn new(config: &Config, saved: Saved) -> Self {
        match config.source {
            Source::Bundle(_) => Self::Follower(Box::new(Follower::new(config, saved))),
            _ => Self::Replica(Box::new(Replica::new(
                config,
                saved,
                Instant::now(),
                huge_pages::large_buffer,
            ))),
        }
    }

    pub fn reload(&mut self, config: &Config) {
        match self {
            Self::Replica(replica) if !matches!(config.source, Source::Bundle(_)) => {
                replica.reload(config, Instant::now())
            }
            _ => *self = Self::new(config, self.standing().saved),
        }
    }

    pub fn seed(&mut self, seed: Saved) {
        match self {
            Self::Replica(replica) => replica.seed(seed),
            Self::Follower(follower) => follower.seed(seed),
        }
    }

    pub fn take(&mut self, answers: Vec<Answer<Reply>>) -> Verdicts {
        // A reload drops the questions under way, so a reply of the other kind cannot come.
        let misdirected = || Failure::rejected("the answer is for an earlier configuration");
        match self {
            Self::Replica(replica) => {
                let as_update = |reply| match reply {
                    Reply::Update(update) => Ok(update),
                    Reply::Offer(_) => Err(misdirected()),
                };
                let answers = answers.into_iter().map(|answer| answer.and_then(as_update));
                replica.take(answers.collect(), Instant::now())
            }
            Self::Follower(follower) => {
                let mut verdicts = Verdicts::new();
                for Answer { asking, result, .. } in answers {
                    let verdict = match result {
                        Ok(Reply::Offer(offer)) => Ok(follower.take(&asking, offer)),
                        Ok(Reply::Update(_)) => Err(misdirected()),
                        Err(failure) => Err(failure),
                    };
                    verdicts.push((asking.serial, verdict));
                }
                verdicts
            }
        }
    }

    pub fn standing(&self) -> Standing {
        match self {
            Self::Replica(replica) => {
                let saved = replica.saved();
                Standing {
                    can_update: replica.can_update(),
                    refusal: replica.refusal().map(String::from),
                    hold_ends_in: replica.hold_ends_in(),
                    warnings: saved.state.warnings.clone(),
                    deletions: replica.deletions(),
                    saved,
                }
            }
            Self::Follower(follower) => Standing {
                saved: follower.saved().clone(),
                can_update: follower.saved().edition.is_some(),
                warnings: follower.warnings(SystemTime::now()),
                ..Standing::default()
            },
        }
    }
}
