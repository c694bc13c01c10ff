//! Kerberos binds against real KDCs and servers, and finding servers by DNS.

mod active_directory;
mod common;
mod discovery;
mod mit;
