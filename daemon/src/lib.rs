//! The `nsswarm` program. `docs/architecture.md` describes its parts.
//!
//! Only what the benchmark, the fuzzer and the tests of the fleet use is public.

#![warn(unreachable_pub)]

pub mod bundle;
mod cache;
mod chore;
mod clock;
mod command;
pub mod commands;
mod daemon;
mod engine;
mod feeds;
mod folder;
mod legacy;
mod metrics;
mod miss;
mod node;
mod offline_blocks;
mod outputs;
mod recent_users;
pub mod serve;
#[cfg(test)]
mod simulation;
mod store;
mod threads;

/// A map with few shards. The default is four to a core, and compute nodes have hundreds of cores.
fn small_dashmap<K: Eq + std::hash::Hash, V>() -> dashmap::DashMap<K, V> {
    dashmap::DashMap::with_shard_amount(4)
}
