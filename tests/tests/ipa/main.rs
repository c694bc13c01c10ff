//! FreeIPA's tree in a real 389, beside real sssd.

mod changes;
mod fetching;
mod lab;
#[allow(dead_code)]
#[path = "../directories/node.rs"]
mod node;
mod random;
