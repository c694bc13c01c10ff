//! A real Slurm whose directory goes away. Each scenario has a control without nsswarm's cure,
//! which must show the symptom.
//!
//! `--show-output` prints the seconds measured.

mod blocks;
mod cluster;
mod job_end;
mod login_environment;
#[path = "../package/manual.rs"]
#[expect(dead_code, reason = "the suite `package` uses the rest")]
mod manual;
mod new_user;
mod pam_stack;
mod reboot;
