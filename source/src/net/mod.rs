//! Reaching a server or a mounted folder, with a deadline on every exchange.

pub mod deadline;
pub mod kerberos;
pub mod ldap;
mod library;
pub mod mount;
mod renewed;
pub mod stream;
pub mod tcp;
pub mod tls;
