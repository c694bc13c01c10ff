//! The end-to-end tests of `make test`, which need no root, no servers and no network.

mod examples;
mod fleet;
mod fuzz_seeds;
mod lookups;
mod releases;
mod rootless;
