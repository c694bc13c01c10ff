//! Many nodes in one process. Each has the daemon's own fetch code and its own connection, and stores nothing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nsswarm::config::{Config, Source};
use nsswarm::source::{Held, Server, Update, ldap};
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
        size: u64,
    },
    Entries(usize),
}

pub struct Clients {
    servers: Vec<Arc<dyn Server>>,
    /// The same for all.
    held: Held,
    runtime: Runtime,
}

impl Clients {
    /// `source` is a `[source]` table with one server.
    pub fn new(source: &str, count: u32) -> Result<Self> {
        let (source, mut servers) = (Config::parse(source)?.source, Vec::new());
        for _ in 0..count {
            servers.extend(match &source {
                Source::Bundle(bundle) => nsswarm::bundle::servers(bundle)?,
                Source::Ldap(directory) => ldap::servers(directory, false)?,
                _ => bail!("the fleet scenario has no such source"),
            });
        }
        // More threads would only unpack more snapshots at once, in more memory.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let runtime = Builder::new_multi_thread().max_blocking_threads(cores).enable_all().build()?;
        Ok(Self { servers, held: Held::default(), runtime })
    }

    pub fn count(&self) -> usize {
        self.servers.len()
    }

    /// Nodes that hold what these do, and have no connection yet.
    pub fn reconnected(&self, source: &str) -> Result<Self> {
        Ok(Self { held: self.held.clone(), ..Self::new(source, self.count() as u32)? })
    }

    /// Boots all at once, with empty disks. Returns how many attempts failed.
    pub fn boot(&mut self, wanted: Wanted, progress: &Progress) -> Result<u64> {
        let failed = self.runtime.block_on(async {
            let mut boots: JoinSet<_> = self.servers.iter().map(|server| boot(server.clone(), wanted)).collect();
            let mut failed = 0;
            while let Some(outcome) = boots.join_next().await {
                failed += outcome??;
                progress.step();
            }
            anyhow::Ok(failed)
        })?;
        if let Wanted::Snapshot { id, .. } = wanted {
            self.held.snapshot = Some(id);
        }
        Ok(failed)
    }

    /// One after another, as jitter spreads them.
    pub fn check(&self) -> Result<()> {
        self.servers.iter().try_for_each(|server| {
            let update = self.runtime.block_on(server.check(&self.held))?;
            ensure!(matches!(update, Update::Built { payload: None, .. }), "an idle poll brought a snapshot");
            Ok(())
        })
    }
}

async fn boot(server: Arc<dyn Server>, wanted: Wanted) -> Result<u64> {
    let mut failed = 0;
    loop {
        let is_right = match (server.fetch(&Held::default(), false).await, wanted) {
            (Ok(Update::Built { payload: Some(payload), .. }), Wanted::Snapshot { size, .. }) => {
                payload.len() as u64 == size
            }
            (Ok(Update::All(fetched)), Wanted::Entries(count)) => fetched.entries.iter().count() == count,
            (Ok(_), _) => false,
            (Err(failure), _) => {
                failed += 1;
                ensure!(failed < ATTEMPTS, "a node failed {failed} times, last with: {failure}; try fewer nodes");
                tokio::time::sleep(Duration::from_millis(fastrand::u64(500..1500))).await;
                continue;
            }
        };
        ensure!(is_right, "a node fetched something other than the directory");
        return Ok(failed);
    }
}
