//! `init`, `verify` and `enable` on hosts whose sssd has several domains, overrides or FreeIPA.

mod common;
mod freeipa;
mod model;
mod overrides;
mod random;
