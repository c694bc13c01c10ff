//! Who gets in, through real PAM stacks: `pam_warm.so`, and the PAM side of `enable`, `disable` and
//! `doctor`.

mod bypass;
mod common;
mod differential;
mod imported;
mod lock_outs;
mod module;
mod old_tool;
mod placing;
mod random;
mod services;
mod trial;
