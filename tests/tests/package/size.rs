//! The packages are small, and the means to that end leave them whole and installable.

use std::fs;
use std::process::Command;

use nsswarm_lab::{CommandExt, command, sandbox};

use crate::artefacts::Packages;

const MOST_BYTES: u64 = 6 << 20;

#[test]
fn the_deb_takes_at_most_6_mib() {
    let packages = Packages::get();
    if !packages.as_shipped {
        eprintln!("not checked, since these packages hold a test build: run `make test-package`");
        return;
    }
    let size = fs::metadata(packages.file("deb")).unwrap().len();
    assert!(
        size <= MOST_BYTES,
        "the .deb takes {size} bytes; see \"Build the packages\" in docs/install.md"
    );
}

#[test]
fn each_program_answers_to_its_own_name() {
    let packages = Packages::get();
    sandbox::test(|| {
        command("dpkg-deb")
            .arg("--extract")
            .arg(packages.file("deb"))
            .arg("/srv/deb")
            .run();
        for (folder, name) in [("sbin", "nsswarm"), ("bin", "nsswarm-bench")] {
            let version = command(format!("/srv/deb/usr/{folder}/{name}"))
                .arg("--version")
                .run();
            assert_eq!(version.split(' ').next(), Some(name));
        }
    });
}

#[test]
fn the_compression_is_one_that_old_package_managers_read() {
    let packages = Packages::get();
    let parts = Command::new("ar").arg("t").arg(packages.file("deb")).run();
    let payload = Command::new("rpm")
        .args(["--query", "--queryformat", "%{PAYLOADCOMPRESSOR}"])
        .arg("--package")
        .arg(packages.file("rpm"))
        .run();
    let (data, compressor) = if packages.as_shipped {
        ("data.tar.xz", "xz")
    } else {
        ("data.tar.gz", "gzip")
    };
    let parts: Vec<_> = parts.lines().collect();
    assert_eq!(parts, ["debian-binary", "control.tar.gz", data]);
    assert_eq!(payload, compressor);
}
