//! Several directories at once, and the cluster's own accounts.

mod common;
mod own_accounts;
mod several;
