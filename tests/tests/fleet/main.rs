//! Bundles, and the NIS source on its own.

mod common;
mod convergence;
mod encryption;
mod keys;
mod long_poll;
mod nis;
mod patches;
mod refusals;
mod secrets;
mod seed;
mod soak;
mod transport;
