//! Finds the programs that cannot reach nsswarm, although the admin's shell can: those that SELinux
//! or AppArmor confines, and those built for 32 bits.

use std::fs;
use std::path::Path;
use std::process::Command;

use nsswarm_host::nsswitch::{NETWORK_SERVICES, Nsswitch};

use super::Finding;
use crate::files::text_of;

/// The folder that holds the snapshot and the socket, and the type that our SELinux policy gives
/// it.
const RUNTIME_FOLDER: &str = "/run/nsswarm";
const RUNTIME_TYPE: &str = "nsswarm_runtime_t";
const LOAD_POLICY: &str =
    "run `/usr/lib/nsswarm/confinement load`, then `systemctl restart nsswarm`";

const ABSTRACTIONS: &str = "/etc/apparmor.d/abstractions";

/// The loaders of 32-bit programs, on x86 and on ARM.
const LOADERS_32: [&str; 2] = ["/lib/ld-linux.so.2", "/lib/ld-linux-armhf.so.3"];
/// Where distributions keep 32-bit libraries. RHEL and SUSE use the last one.
const LIBRARY_FOLDERS_32: [&str; 5] = [
    "/lib/i386-linux-gnu",
    "/usr/lib/i386-linux-gnu",
    "/usr/lib/arm-linux-gnueabihf",
    "/usr/lib32",
    "/usr/lib",
];

/// Checks that our policy is in force wherever SELinux is enforcing.
pub fn selinux() -> Finding {
    if text_of("/sys/fs/selinux/enforce").trim() != "1" {
        return Finding::ok("SELinux is not enforcing");
    }
    match selinux_type(RUNTIME_FOLDER).as_deref() {
        Some(RUNTIME_TYPE) => Finding::ok("SELinux is enforcing, with nsswarm's policy"),
        Some(found) => Finding::failure(
            format!(
                "SELinux is enforcing and {RUNTIME_FOLDER} has the type {found} in place of {RUNTIME_TYPE}, \
                 so sshd cannot see directory users"
            ),
            LOAD_POLICY,
        ),
        None => Finding::warning(
            format!(
                "SELinux is enforcing and the label of {RUNTIME_FOLDER} cannot be read, \
                 so sshd may not see directory users"
            ),
            format!(
                "{LOAD_POLICY}, try a login, and look for denials with `ausearch -m avc -ts recent`"
            ),
        ),
    }
}

/// The third field of a file's label, which is `user:role:type:level`.
fn selinux_type(path: &str) -> Option<String> {
    let output = Command::new("stat").args(["--format=%C", path]).output();
    let label = String::from_utf8_lossy(&output.ok()?.stdout).into_owned();
    label.trim().split(':').nth(2).map(String::from)
}

/// Checks that AppArmor's profiles take in our rules.
pub fn apparmor() -> Finding {
    if text_of("/sys/module/apparmor/parameters/enabled").trim() != "Y" {
        return Finding::ok("AppArmor is off");
    }
    // In a container the kernel may have AppArmor, while the profiles are those of the host.
    let Ok(nameservice) = fs::read_to_string(format!("{ABSTRACTIONS}/nameservice")) else {
        return Finding::ok("this host has no AppArmor profiles");
    };
    let drop_in = format!("{ABSTRACTIONS}/nameservice.d/nsswarm");
    let effect = "so confined programs cannot see directory users";
    if !Path::new(&drop_in).exists() {
        let fault = format!("AppArmor is on and {drop_in} is missing, {effect}");
        return Finding::warning(fault, "install the package again");
    }
    if !nameservice.contains("<abstractions/nameservice.d") {
        return Finding::warning(
            format!("this AppArmor is too old to read {drop_in}, {effect}"),
            format!(
                "add the line `#include <abstractions/nameservice.d>` to {ABSTRACTIONS}/nameservice, \
                 and run `systemctl reload apparmor`"
            ),
        );
    }
    Finding::ok("AppArmor is on, with nsswarm's rules")
}

/// Checks whether this host can run 32-bit programs which, with this nsswitch.conf, find no
/// directory user. They cannot load our module, and glibc skips it without a word.
pub fn programs_of_32_bits(nsswitch: &Nsswitch) -> Finding {
    if !LOADERS_32.iter().any(|loader| Path::new(loader).exists()) {
        return Finding::ok("this host has no 32-bit glibc");
    }
    let mut cure =
        "install the 32-bit module of sssd, nslcd or NIS, and run `nsswarm enable --keep-fallback`"
            .to_owned();
    for service in NETWORK_SERVICES
        .into_iter()
        .filter(|name| has_32_bit_module(name))
    {
        if nsswitch.reaches("passwd", service) {
            let source = format!("32-bit programs get directory users from {service}");
            return Finding::ok(source);
        }
        cure = format!("run `nsswarm enable --keep-fallback`, so that it goes on asking {service}");
    }
    let fault = "32-bit programs see no directory users, since nsswarm's module is for 64 bits";
    Finding::warning(fault, format!("if such a program needs them, {cure}"))
}

fn has_32_bit_module(service: &str) -> bool {
    // An ELF file's fifth byte is 1 for 32 bits. Some distributions keep 64-bit libraries in
    // /usr/lib.
    LIBRARY_FOLDERS_32.iter().any(|folder| {
        let module = fs::read(format!("{folder}/libnss_{service}.so.2"));
        module.is_ok_and(|bytes| bytes.starts_with(b"\x7fELF\x01"))
    })
}
