//! Bundles, and the NIS source on its own.

mod common;
mod convergence;
mod keys;
mod nis;
mod refusals;
mod secrets;
mod seed;
mod transport;
