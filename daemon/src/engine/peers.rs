//! Heads share their blocks: each reads the bundles of its peers.

use std::sync::Arc;
use std::time::Duration;

use nsswarm_core::{Blocks, Failure};

use super::build_thread::Task;
use super::{Engine, Event};
use crate::bundle::Mirror;

/// A poll is one small request.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

/// Another head, and the blocks that it had when it was last read.
pub(super) struct Peer {
    mirror: Arc<Mirror>,
    blocks: Blocks,
    is_failing: bool,
}

/// A peer whose blocks have changed, or who has begun or ceased to fail.
pub(super) type News = (Peer, Option<Failure>);

impl Engine {
    /// Begins to read each peer.
    pub(super) fn follow_peers(&mut self) {
        self.reporter.peers.clear();
        for mirror in self.peers.clone() {
            self.follow_peer(Peer {
                mirror,
                blocks: Blocks::default(),
                is_failing: false,
            });
        }
    }

    fn follow_peer(&mut self, mut peer: Peer) {
        let pause = self.config.refresh.interval.min(LONGEST_PAUSE);
        self.events.spawn(async move {
            loop {
                let result = peer.mirror.other_blocks(&peer.blocks).await;
                let was_failing = std::mem::replace(&mut peer.is_failing, result.is_err());
                match result {
                    Ok(Some(blocks)) => {
                        return Event::Peer(Box::new((Peer { blocks, ..peer }, None)));
                    }
                    Ok(None) | Err(_) if was_failing != peer.is_failing => {
                        return Event::Peer(Box::new((peer, result.err())));
                    }
                    Ok(None) | Err(_) => tokio::time::sleep(pause).await,
                }
            }
        });
    }

    pub(super) fn take_from_peer(&mut self, (peer, failure): News) {
        let label = peer.mirror.label().to_owned();
        match failure {
            Some(failure) => {
                let warning = format!("this head gets no blocks from its peer {label}: {failure}");
                self.reporter.peers.insert(label, warning);
            }
            None => {
                self.reporter.peers.remove(&label);
                self.hand_over(Task::Blocks(peer.blocks.clone()));
            }
        }
        self.report();
        self.follow_peer(peer);
    }
}
