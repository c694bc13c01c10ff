//! The directory's sudo rules through real visudo and sudo, beside real sssd.

mod common;
mod freeipa;
mod hostile;
mod names;
mod roles;
mod sources;
mod withdrawal;
