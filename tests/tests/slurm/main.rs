//! A real Slurm whose NIS server goes away. Each scenario also runs on plain NIS, which must show the symptom.
//!
//! `--show-output` prints the seconds measured.

mod cluster;
mod job_end;
mod login_environment;
mod reboot;
