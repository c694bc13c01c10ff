//! Bundles, and the NIS source on its own.

mod bell;
mod common;
mod convergence;
mod keys;
mod nis;
mod patches;
mod refusals;
mod secrets;
mod seed;
mod soak;
mod transport;
