//! The `nsswarm` program. `docs/architecture.md` describes its parts, and the one way in which they import each other.

pub mod bundle;
pub mod commands;
mod daemon;
mod engine;
mod history;
mod metrics;
mod miss;
pub mod order;
pub mod publish;
pub mod serve;

/// A map with few shards. The default is four to a core, and compute nodes have hundreds of cores.
fn small_dashmap<K: Eq + std::hash::Hash, V>() -> dashmap::DashMap<K, V> {
    dashmap::DashMap::with_shard_amount(4)
}
