//! A source's servers: spread over them, fail over, come back.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::Question;
use crate::config::{Config, Source};
use crate::report::ServerState;
use crate::source::{Failure, Fault, Held, Server, Update, net};
use crate::sync::lock;

/// A server that keeps each step's deadline and still never ends.
const FETCH_LIMIT: Duration = Duration::from_mins(15);
const FIND_LIMIT: Duration = Duration::from_secs(30);
/// In intervals.
const REST_AFTER_FAILURE: u32 = 5;

pub struct Pool {
    /// In this node's order of preference.
    servers: Vec<Arc<dyn Server>>,
    rest: Duration,
    record: Mutex<Record>,
}

struct Record {
    /// When each server failed, if it has not answered since.
    failed: Vec<Option<Instant>>,
    last_to_answer: Option<usize>,
}

impl Pool {
    pub fn new(mut servers: Vec<Arc<dyn Server>>, config: &Config) -> Self {
        // A bundle's URLs are a preference: the near cache first, say, then the head.
        if !matches!(config.source, Source::Bundle(_)) {
            fastrand::shuffle(&mut servers);
        }
        let record = Mutex::new(Record { failed: vec![None; servers.len()], last_to_answer: None });
        Self { servers, rest: config.refresh.interval * REST_AFTER_FAILURE, record }
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        lock(&self.record)
    }

    /// The first usable answer, or every server's failure.
    pub async fn ask(&self, question: &Question, held: &Held) -> Result<Update, Failure> {
        let urgent = matches!(question, Question::Find(_));
        let (mut fault, mut causes) = (Fault::Unreachable, Vec::new());
        let mut stale: Option<(SystemTime, usize, Update)> = None;
        for place in self.order(urgent) {
            let server = &self.servers[place];
            match ask_one(Arc::clone(server), question.clone(), held.clone()).await {
                Ok(update) => {
                    self.record().failed[place] = None;
                    // A mirror that has stopped syncing still answers, with a valid signature.
                    match update {
                        Update::Built { checked, .. } if checked.elapsed().is_ok_and(|age| age > self.rest) => {
                            stale = stale.filter(|(best, ..)| *best >= checked).or(Some((checked, place, update)));
                        }
                        _ => return Ok(self.chosen(place, update)),
                    }
                }
                Err(failure) => {
                    // Any user chooses the key, so a refusal of it says nothing about the server.
                    if !urgent || failure.fault != Fault::Rejected {
                        self.record().failed[place] = Some(Instant::now());
                    }
                    fault = fault.max(failure.fault);
                    causes.push(format!("{}: {failure}", server.label()));
                }
            }
        }
        causes.sort();
        let failure = Failure { fault, message: causes.join(" | ") };
        stale.map(|(_, place, update)| self.chosen(place, update)).ok_or(failure)
    }

    fn chosen(&self, place: usize, update: Update) -> Update {
        let mut record = self.record();
        record.last_to_answer = Some(place);
        // A server that we prefer is tried again after each rest. The others are not, so their failures lapse.
        for failed in &mut record.failed[place..] {
            failed.take_if(|when| when.elapsed() > self.rest);
        }
        update
    }

    /// Servers that failed come last: for a while, or, if somebody is waiting, until they have answered again.
    fn order(&self, urgent: bool) -> Vec<usize> {
        let record = self.record();
        let mut order: Vec<usize> = (0..self.servers.len()).collect();
        order.sort_by_key(|&place| record.failed[place].filter(|when| urgent || when.elapsed() < self.rest));
        order
    }

    pub fn last_to_answer(&self) -> Option<String> {
        self.record().last_to_answer.map(|place| self.servers[place].label().into())
    }

    pub fn states(&self) -> Vec<ServerState> {
        let record = self.record();
        let states = self.servers.iter().zip(&record.failed);
        let mut states: Vec<_> =
            states.map(|(server, failed)| ServerState { name: server.label().into(), up: failed.is_none() }).collect();
        states.sort_by(|a, b| a.name.cmp(&b.name));
        states
    }
}

/// In a task of its own, so that a panic in a protocol library is only a failure.
async fn ask_one(server: Arc<dyn Server>, question: Question, held: Held) -> Result<Update, Failure> {
    let mut task = JoinSet::new();
    task.spawn(async move {
        match question {
            Question::Fetch { force } => net::within(FETCH_LIMIT, "the full fetch", server.fetch(&held, force)).await?,
            Question::Check => net::within(FETCH_LIMIT, "the check", server.check(&held)).await?,
            Question::Find(key) => net::within(FIND_LIMIT, "the lookup", server.find(&key, &held)).await?,
        }
    });
    match task.join_next().await {
        Some(Ok(answer)) => answer,
        _ => Err(Failure::rejected("its answer could not be read; see the daemon's log")),
    }
}
