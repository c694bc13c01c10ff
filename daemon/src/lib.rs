//! The `nsswarm` program.

pub mod commands;
pub mod config;
pub mod nsswitch;
pub mod source;
pub mod text;
