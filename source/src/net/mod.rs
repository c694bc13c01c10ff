//! Reaching a server or a mounted folder, with a deadline on every step.

pub mod kerberos;
pub mod ldap;
mod library;
pub mod mount;
mod renewed;
mod stream;
pub mod tcp;
pub mod tls;
