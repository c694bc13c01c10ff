//! The `nsswarm` program.

pub mod config;
pub mod source;
pub mod text;
