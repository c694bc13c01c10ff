//! The daemon's listeners. They know the snapshot, and nothing of sources.

mod connection;
pub mod door;
pub mod exporter;
pub mod head;
mod http;
pub mod nscd;
pub mod socket;

use std::sync::Arc;

use nsswarm_core::cache::Cache;
use tokio::sync::{mpsc, watch};

use crate::miss::Misses;
use crate::order::Order;

/// What the listeners have in common with the engine.
pub struct Shared {
    pub cache: Arc<Cache>,
    pub misses: Arc<Misses>,
    pub orders: mpsc::UnboundedSender<Order>,
    /// The latest `Report`, in JSON.
    pub report: watch::Sender<Arc<[u8]>>,
}
