//! Whom the engine asks: a server of the source, or a mirror of the head's bundles.

use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::account_key::AccountKey;
use nsswarm_core::config::Config;
use nsswarm_core::failure::Failure;
use nsswarm_core::fetched::Update;
use nsswarm_core::question::{Asking, Question};
use nsswarm_core::saved::Saved;
use nsswarm_source::net::tcp;
use nsswarm_source::notifier::Notifier;
use nsswarm_source::{Known, Server};
use tokio::task::JoinSet;

use crate::bundle::{Mirror, Offer};

/// These end the wait for a peer that keeps each step's deadline and still never finishes.
const FETCH_LIMIT: Duration = Duration::from_mins(15);
const FIND_LIMIT: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Peer {
    Server(Arc<dyn Server>),
    Mirror(Arc<Mirror>),
}

pub enum Reply {
    Update(Update),
    Offer(Offer),
}

impl Peer {
    pub fn label(&self) -> &str {
        match self {
            Self::Server(server) => server.label(),
            Self::Mirror(mirror) => mirror.label(),
        }
    }

    /// Listens until the connection is lost.
    pub async fn watch(&self, notifier: &Notifier) -> Failure {
        match self {
            Self::Server(server) => server.watch(notifier).await,
            Self::Mirror(mirror) => mirror.watch(notifier).await,
        }
    }

    /// Asks in a task of its own, so that a panic in a protocol library is only a failure.
    pub async fn ask(
        &self,
        asking: &Asking,
        saved: &Saved,
        config: &Config,
    ) -> Result<Reply, Failure> {
        let (limit, what) = match asking.question {
            Question::Fetch => (FETCH_LIMIT, "the full fetch"),
            Question::Check => (FETCH_LIMIT, "the check"),
            Question::Find(_) => (FIND_LIMIT, "the lookup"),
        };
        let mut task = JoinSet::new();
        match self {
            Self::Server(server) => {
                let asked = ask_server(
                    Arc::clone(server),
                    in_directorys_terms(asking, config),
                    known(&asking.question, saved),
                );
                task.spawn(tcp::within(limit, what, asked))
            }
            Self::Mirror(mirror) => task.spawn(tcp::within(
                limit,
                what,
                ask_mirror(Arc::clone(mirror), asking.clone(), saved.clone()),
            )),
        };
        match task.join_next().await {
            Some(Ok(reply)) => reply.flatten(),
            _ => Err(Failure::rejected(
                "its answer could not be read; see the daemon's log",
            )),
        }
    }
}

/// The question as it is put to the source, which knows a name without the domain that a caller may have added.
pub fn in_directorys_terms(asking: &Asking, config: &Config) -> Asking {
    let mut asking = asking.clone();
    if let Question::Find(key) = &mut asking.question {
        *key = config.accounts.directory_key(key);
    }
    asking
}

fn known(question: &Question, saved: &Saved) -> Known {
    let basis = saved.basis.clone().unwrap_or_default();
    let mut known = Known {
        entries: basis.entries,
        sync_cookie: basis.sync_cookie,
        ..Known::default()
    };
    if let Question::Find(key) = question {
        known.asked_as = Some(key.clone());
        known.snapshot = saved
            .edition
            .as_ref()
            .map(|edition| Arc::clone(&edition.snapshot));
        // What the source showed last was refused, so "nothing has changed" would not answer a miss.
        if saved.state.hold.is_some() && !basis.refused.is_empty() {
            known.sync_cookie.clear();
        }
    }
    known
}

async fn ask_server(
    server: Arc<dyn Server>,
    asking: Asking,
    known: Known,
) -> Result<Reply, Failure> {
    let mut update = match &asking.question {
        Question::Fetch => server.full_sync(&known, asking.is_forced).await?,
        Question::Check => server.incremental_sync(&known).await?,
        Question::Find(key) => find(server.as_ref(), key, &known).await?,
    };
    if let Update::Some(fetched) | Update::All(fetched) = &mut update
        && fetched.server.is_empty()
    {
        fetched.server = server.label().into();
    }
    Ok(Reply::Update(update))
}

/// While the guard holds, a source that can only give everything does so for each miss. That is worth a build only
/// if it tells of the account.
async fn find(server: &dyn Server, key: &AccountKey, known: &Known) -> Result<Update, Failure> {
    let update = server.lookup(key, known).await?;
    if let Update::All(fetched) = &update
        && known.sync_cookie.is_empty()
        && fetched.deleted.is_empty()
        && !fetched.entries.packed().any(|entry| key.names(entry))
    {
        return Ok(Update::None);
    }
    Ok(update)
}

/// A mirror has only whole bundles, so a miss is a check.
async fn ask_mirror(mirror: Arc<Mirror>, asking: Asking, saved: Saved) -> Result<Reply, Failure> {
    let is_fetch = asking.question == Question::Fetch;
    let not_before = if is_fetch && asking.is_forced {
        None
    } else {
        saved.state.signed
    };
    let held = saved.edition.as_ref();
    let offer = match asking.question {
        Question::Check => mirror.check(held, not_before).await,
        _ => mirror.offer(held, not_before, !is_fetch).await,
    };
    offer.map(Reply::Offer)
}
