//! Finds the freshly built program and modules, and installs them in the sandbox.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::command::{CommandExt, command};

/// Where the program is inside the sandbox.
pub const PROGRAM: &str = "/usr/sbin/nsswarm";

/// A path in the source tree.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

/// The built program: `NSSWARM_PROGRAM`, or else the one in the running program's profile folder.
pub fn built_program() -> PathBuf {
    env::var_os("NSSWARM_PROGRAM").map_or_else(|| profile_folder().join("nsswarm"), PathBuf::from)
}

/// The built module: `NSSWARM_MODULE`, or else the one in the build folder.
pub fn built_module() -> PathBuf {
    env::var_os("NSSWARM_MODULE").map_or_else(
        || profile_folder().with_file_name("module/libnss_warm.so"),
        PathBuf::from,
    )
}

/// The built PAM module: `NSSWARM_PAM_MODULE`, or else the one beside the built NSS module.
pub fn built_pam_module() -> PathBuf {
    env::var_os("NSSWARM_PAM_MODULE").map_or_else(
        || built_module().with_file_name("libpam_warm.so"),
        PathBuf::from,
    )
}

/// Where libpam looks for our module.
pub fn pam_module_path() -> PathBuf {
    module_path("warm").with_file_name("security/pam_warm.so")
}

/// Where glibc looks for the module of an NSS service, even in a setuid program with no
/// environment.
pub fn module_path(service: &str) -> PathBuf {
    let multiarch = PathBuf::from(format!("/usr/lib/{}-linux-gnu", env::consts::ARCH));
    let folder = if multiarch.is_dir() {
        multiarch
    } else {
        "/usr/lib64".into()
    };
    folder.join(format!("libnss_{service}.so.2"))
}

/// Installs `library` in the sandbox as the module of an NSS service.
pub fn install_module(service: &str, library: &Path) {
    copy(library, &module_path(service));
}

/// Rebuilds the loader's cache. Modules load without it, but only after a search: call this before
/// timing a first lookup.
pub fn index_libraries() {
    command("ldconfig").arg("-X").run();
}

/// Panics with the cure unless the program was built.
#[track_caller]
pub fn require_program() {
    let path = built_program();
    assert!(
        Path::new(PROGRAM).exists(),
        "{} is missing: run `cargo build --workspace`, or set NSSWARM_PROGRAM",
        path.display()
    );
}

/// Panics with the cure unless the module was built.
#[track_caller]
pub fn require_module() {
    let path = built_module();
    assert!(
        module_path("warm").exists(),
        "{} is missing: run `cargo build -p nss_warm --profile module`, or set NSSWARM_MODULE",
        path.display()
    );
}

/// Panics with the cure unless the PAM module was built.
#[track_caller]
pub fn require_pam_module() {
    assert!(
        pam_module_path().exists(),
        "{} is missing: run `cargo build -p pam_warm --profile module`, or set NSSWARM_PAM_MODULE",
        built_pam_module().display()
    );
}

/// Installs what was built. What was not is reported when it is needed, since the peers run without
/// it.
pub(crate) fn install() {
    // A copy that is installed on the real host must never be what is tested.
    for folder in ["/usr/bin", "/usr/sbin", "/usr/local/bin", "/usr/local/sbin"] {
        let installed = Path::new(folder).join("nsswarm");
        if installed != built_program() {
            let _ = fs::remove_file(installed);
        }
    }
    for (built, installed) in [
        (built_program(), PROGRAM.into()),
        (built_module(), module_path("warm")),
        (built_pam_module(), pam_module_path()),
    ] {
        if built.exists() {
            copy(&built, &installed);
        } else {
            let _ = fs::remove_file(installed);
        }
    }
}

/// The folders that hold the running program and the product.
pub(crate) fn folders() -> impl Iterator<Item = PathBuf> {
    [
        profile_folder().join("any"),
        built_program(),
        built_module(),
        built_pam_module(),
    ]
    .into_iter()
    .filter_map(|file| file.parent().map(Path::to_owned))
}

fn profile_folder() -> PathBuf {
    let mut folder = env::current_exe().expect("this program's path");
    folder.pop();
    if folder.ends_with("deps") {
        folder.pop();
    }
    folder
}

fn copy(from: &Path, to: &Path) {
    assert!(
        crate::sandbox::is_inside(),
        "this works only inside sandbox::test or sandbox::main"
    );
    let new = to.with_extension("new");
    fs::copy(from, &new)
        .and_then(|_| fs::set_permissions(&new, fs::Permissions::from_mode(0o755)))
        .and_then(|()| fs::rename(&new, to))
        .unwrap_or_else(|error| {
            panic!(
                "cannot install {} as {}: {error}",
                from.display(),
                to.display()
            )
        });
}
