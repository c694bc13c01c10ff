//! A source that the test questions step by step, with no daemon and no timers.

use std::sync::Arc;

use nsswarm_core::config::Config;
use nsswarm_core::entries::{Body, EntryKind, Login, ServerId, User};
use nsswarm_core::{AccountKey, Failure, Fetched, Update};
use nsswarm_source::{self as source, Known, Server};
use tokio::runtime::{Builder, Runtime};

/// Keeps whatever its server answers.
pub struct Node {
    pub known: Known,
    /// Which of the configured servers is asked.
    pub asks: usize,
    servers: Vec<Arc<dyn Server>>,
    runtime: Runtime,
}

impl Node {
    #[track_caller]
    pub fn new(config: &str) -> Self {
        let config = Config::parse(config).unwrap();
        Self {
            known: Known::default(),
            asks: 0,
            servers: source::open(&config.sources[0], &config).unwrap(),
            runtime: Builder::new_current_thread().enable_all().build().unwrap(),
        }
    }

    /// A node after its first fetch.
    #[track_caller]
    pub fn fetched(config: &str) -> Self {
        let mut node = Self::new(config);
        node.fetch().unwrap();
        node
    }

    pub fn fetch(&mut self) -> Result<Fetched, Failure> {
        let update = self
            .runtime
            .block_on(self.servers[self.asks].full_sync(&self.known, false))?;
        Ok(self.keep(update))
    }

    pub fn force(&mut self) -> Result<Fetched, Failure> {
        let update = self
            .runtime
            .block_on(self.servers[self.asks].full_sync(&self.known, true))?;
        Ok(self.keep(update))
    }

    pub fn check(&mut self) -> Result<Fetched, Failure> {
        let update = self
            .runtime
            .block_on(self.servers[self.asks].incremental_sync(&self.known))?;
        Ok(self.keep(update))
    }

    pub fn find(&mut self, user: &str) -> Result<Fetched, Failure> {
        let key = AccountKey::User(user.into());
        let update = self
            .runtime
            .block_on(self.servers[self.asks].lookup(&key, &self.known))?;
        Ok(self.keep(update))
    }

    fn keep(&mut self, update: Update) -> Fetched {
        let fetched = match update {
            Update::None => Fetched::default(),
            Update::Some(fetched) => fetched,
            Update::Full(fetched) => {
                self.known.entries = Default::default();
                fetched
            }
        };
        let entries = &mut self.known.entries;
        entries.remove(&fetched.deleted.iter().map(Vec::as_slice).collect());
        entries.remove(&fetched.entries.packed().map(|entry| entry.key()).collect());
        let server = Some(ServerId::of(&fetched.server));
        entries.extend(&fetched.entries.clone().completed(&fetched.hashes, server));
        if let Some(sync_cookie) = &fetched.sync_cookie {
            self.known.sync_cookie.clone_from(sync_cookie);
        }
        fetched
    }

    pub fn count(&self, kind: EntryKind) -> usize {
        self.known.entries.of_kind(kind).count()
    }

    #[track_caller]
    pub fn user(&self, name: &str) -> User<'_> {
        for entry in self.known.entries.iter() {
            if let Body::User(user) = entry.body
                && user.name == name.as_bytes()
            {
                return user;
            }
        }
        panic!("{name} is not known");
    }

    #[track_caller]
    pub fn login(&self, name: &str) -> Login {
        self.user(name).login
    }
}

/// Demands a failure whose message has each of `words`.
#[track_caller]
pub fn assert_fails(answer: Result<Fetched, Failure>, words: &[&str]) {
    let message = answer.err().expect("a failure").message;
    assert!(
        words.iter().all(|word| message.contains(word)),
        "not {words:?}: {message}"
    );
}
