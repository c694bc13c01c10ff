//! The daemon's `unsafe` code: small wrappers with safe interfaces.

pub mod account;
pub mod glibc;
pub mod memory;
pub mod nss;
pub mod readiness;
