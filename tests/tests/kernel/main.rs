//! The .deb on a real kernel, which alone has SELinux, AppArmor and autofs.
//!
//! qemu emulates the machine in software, so a boot takes minutes and each test makes the most of
//! one. `make test-package` runs this suite, and `make test-lab` does not. To run it alone, after
//! `make build`: `cargo test --workspace --test kernel`.

mod apparmor;
#[path = "../package/artefacts.rs"]
#[expect(dead_code, reason = "the suite `package` uses the rest")]
mod artefacts;
mod machine;
mod node;
mod selinux;
