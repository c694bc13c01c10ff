//! The packages under test, and the tools that they need.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Once;
use std::{env, fs};

pub use nsswarm_lab::product::source;
use nsswarm_lab::{CommandExt, product, sandbox};

/// A folder from `scripts/tool`. The first call must be outside the sandbox, which has no network.
pub fn tool(name: &str) -> PathBuf {
    Command::new(source("scripts/tool")).arg(name).run().into()
}

pub struct Packages {
    pub arch: String,
    /// Whether the programs too were built for glibc 2.17.
    pub as_shipped: bool,
    folder: PathBuf,
}

impl Packages {
    /// Those in `NSSWARM_PACKAGES`, for `NSSWARM_ARCH`. Otherwise the first call, outside the
    /// sandbox, makes them.
    pub fn get() -> Self {
        let arch = env::var("NSSWARM_ARCH").unwrap_or(env::consts::ARCH.to_owned());
        if let Some(folder) = env::var_os("NSSWARM_PACKAGES") {
            return Self {
                arch,
                as_shipped: true,
                folder: folder.into(),
            };
        }
        let packages = Self {
            arch,
            as_shipped: false,
            folder: product::built_program().with_file_name("packages"),
        };
        if !sandbox::is_inside() {
            static PACKED: Once = Once::new();
            PACKED.call_once(|| packages.pack());
        }
        packages
    }

    fn pack(&self) {
        let _ = fs::remove_dir_all(&self.folder);
        let module = Command::new(source("scripts/portable"))
            .args([&self.arch, "module"])
            .run();
        let mut pack = Command::new(source("scripts/pack"));
        pack.env("QUICK", "1")
            .arg(&self.arch)
            .arg(product::built_program().parent().expect("a folder"));
        pack.arg(module).arg(&self.folder).run();
    }

    /// The one package with this extension.
    pub fn file(&self, extension: &str) -> PathBuf {
        let files = fs::read_dir(&self.folder)
            .expect("the packages' folder")
            .flatten()
            .map(|entry| entry.path());
        let mut found: Vec<_> = files
            .filter(|path| path.extension().is_some_and(|it| it == extension))
            .collect();
        assert_eq!(
            found.len(),
            1,
            "{} must hold one .{extension}",
            self.folder.display()
        );
        found.remove(0)
    }
}
