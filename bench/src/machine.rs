//! What a figure was measured on.

use std::{fmt, fs, thread};

use serde::Serialize;

#[derive(Serialize)]
pub struct Machine {
    pub processor: String,
    pub cores: usize,
    pub is_virtual: bool,
    pub kernel: String,
    pub glibc: String,
}

impl Machine {
    pub fn this() -> Self {
        let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let field = |name| {
            cpuinfo
                .lines()
                .find_map(|line| Some(line.strip_prefix(name)?.split_once(':')?.1.trim()))
        };
        let kernel = fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
        Self {
            processor: field("model name")
                .unwrap_or(std::env::consts::ARCH)
                .to_owned(),
            cores: thread::available_parallelism().map_or(1, usize::from),
            is_virtual: field("flags").is_some_and(|flags| flags.contains("hypervisor")),
            kernel: kernel
                .trim()
                .split('-')
                .next()
                .unwrap_or_default()
                .to_owned(),
            glibc: nsswarm_host::glibc::version(),
        }
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            processor,
            cores,
            kernel,
            glibc,
            ..
        } = self;
        let kind = if self.is_virtual { "virtual " } else { "" };
        let plural = if *cores == 1 { "" } else { "s" };
        write!(
            out,
            "{processor}, {cores} {kind}core{plural}, Linux {kernel}, glibc {glibc}"
        )
    }
}
