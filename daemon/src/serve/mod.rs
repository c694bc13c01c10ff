//! The daemon's listeners. They know the snapshot, and nothing of sources.

mod accept;
mod connection;
pub(crate) mod exporter;
pub(crate) mod head;
mod http;
pub(crate) mod listener;
pub mod nscd;
pub(crate) mod socket;

use std::sync::Arc;

use nsswarm_core::cache::Cache;
use tokio::sync::{mpsc, watch};

use crate::miss::Misses;
use crate::order::Order;

/// What the listeners have in common with the engine.
pub(crate) struct Shared {
    pub cache: Arc<Cache>,
    pub misses: Arc<Misses>,
    pub orders: mpsc::UnboundedSender<Order>,
    /// The latest `Report`, in JSON.
    pub report: watch::Sender<Arc<[u8]>>,
}
