//! The daemon's `unsafe` code: small wrappers with safe interfaces.

pub mod memory;
pub mod readiness;
