//! Many nodes in one process. Each has the daemon's own fetch code and its own connection, and
//! stores nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nsswarm::bundle::{self, Held, Mirror};
use nsswarm_core::config::{Config, Source};
use nsswarm_core::{Edition, Failure, SyncKind, Update};
use nsswarm_source::{self as source, Known, Server};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;

use crate::output::Progress;

const ATTEMPTS: u64 = 10;

/// What a node must hold to count as current.
#[derive(Clone, Copy)]
pub enum Wanted {
    /// The fetch code itself checks the bytes against the signed id.
    Snapshot {
        id: [u8; 32],
    },
    Entries(usize),
}

#[derive(Clone)]
enum Client {
    Direct(Arc<dyn Server>),
    Bundle(Arc<Mirror>),
}

pub struct Clients {
    clients: Vec<Client>,
    /// What the bundle nodes hold, which is the same for all.
    held: Option<Edition>,
    runtime: Runtime,
}

impl Clients {
    /// `source` is a `[source]` table with one server.
    pub fn new(source: &str, count: u32) -> Result<Self> {
        let config = Config::parse(source)?;
        let mut clients = Vec::new();
        for _ in 0..count {
            clients.push(match config.first_source() {
                Source::Bundle(settings) => {
                    Client::Bundle(Arc::new(bundle::mirrors(settings, &config)?.remove(0)))
                }
                _ => Client::Direct(source::open(&config.sources[0], &config)?.remove(0)),
            });
        }
        // More threads would only unpack more snapshots at once, in more memory.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread()
            .max_blocking_threads(cores)
            .enable_all()
            .build()?;
        Ok(Self {
            clients,
            held: None,
            runtime,
        })
    }

    pub fn count(&self) -> usize {
        self.clients.len()
    }

    /// Nodes that hold what these do, and have no connection yet.
    pub fn reconnected(&self, source: &str) -> Result<Self> {
        Ok(Self {
            held: self.held.clone(),
            ..Self::new(source, self.count() as u32)?
        })
    }

    /// Boots all at once, with empty disks. Returns how many attempts failed.
    pub fn boot(&mut self, wanted: Wanted, progress: &Progress) -> Result<u64> {
        self.runtime.block_on(async {
            let mut boots: JoinSet<_> = self
                .clients
                .iter()
                .map(|client| boot(client.clone(), wanted))
                .collect();
            let mut failed = 0;
            while let Some(outcome) = boots.join_next().await {
                let (failures, edition) = outcome??;
                failed += failures;
                self.held = edition;
                progress.step();
            }
            Ok(failed)
        })
    }

    /// One after another, as jitter spreads them.
    pub fn check(&self) -> Result<()> {
        for client in &self.clients {
            let (Client::Bundle(mirror), Some(held)) = (client, &self.held) else {
                bail!("only a bundle node that has booted can poll");
            };
            let node = Held {
                edition: Some(held.clone()),
                ..Held::default()
            };
            let offer = self
                .runtime
                .block_on(mirror.sync(&SyncKind::Incremental, &node))?;
            ensure!(
                offer.edition.serves_the_same(held),
                "an idle poll brought a snapshot"
            );
        }
        Ok(())
    }
}

/// Returns how many attempts failed, and the edition that a bundle node got.
async fn boot(client: Client, wanted: Wanted) -> Result<(u64, Option<Edition>)> {
    let mut failed = 0;
    loop {
        match fetch(&client, wanted).await {
            Ok((true, edition)) => return Ok((failed, edition)),
            Ok((false, _)) => bail!("a node fetched something other than the directory"),
            Err(failure) => {
                failed += 1;
                ensure!(
                    failed < ATTEMPTS,
                    "a node failed {failed} times, last with: {failure}; try fewer nodes"
                );
                tokio::time::sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
            }
        }
    }
}

/// Whether the client got what is wanted, and the edition if it is a bundle node.
async fn fetch(client: &Client, wanted: Wanted) -> Result<(bool, Option<Edition>), Failure> {
    match (client, wanted) {
        (Client::Bundle(mirror), Wanted::Snapshot { id }) => {
            let edition = mirror
                .sync(&SyncKind::Full, &Held::default())
                .await?
                .edition;
            Ok((edition.snapshot.id == id, Some(edition)))
        }
        (Client::Direct(server), Wanted::Entries(count)) => {
            let update = server.full_sync(&Known::default(), false).await?;
            Ok((
                matches!(update, Update::Full(fetched) if fetched.entries.len() == count),
                None,
            ))
        }
        _ => Ok((false, None)),
    }
}
