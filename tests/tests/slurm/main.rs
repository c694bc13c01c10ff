//! A real Slurm whose directory goes away. Each scenario has a control without nsswarm's cure,
//! which must show the symptom.
//!
//! `--show-output` prints the seconds measured.

mod blocks;
mod cluster;
mod job_end;
mod login_environment;
mod pam_stack;
mod reboot;
