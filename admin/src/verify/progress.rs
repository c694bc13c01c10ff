//! Shows on standard error how far a comparison has come.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Where standard error is no terminal, it gets a line this often in the place of a bar.
const PERIOD: Duration = Duration::from_secs(10);

pub(super) struct Progress {
    bar: ProgressBar,
    last_line: Instant,
}

impl Progress {
    pub(super) fn start(accounts: usize) -> Self {
        let style = ProgressStyle::with_template("{pos} of {len} accounts {wide_bar} {eta} left");
        let bar =
            ProgressBar::new(accounts as u64).with_style(style.expect("the template is valid"));
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            last_line: Instant::now(),
        }
    }

    pub(super) fn advance(&mut self) {
        self.bar.inc(1);
        if self.bar.is_hidden() && self.last_line.elapsed() >= PERIOD {
            self.last_line = Instant::now();
            let (done, total) = (self.bar.position(), self.bar.length().unwrap_or_default());
            let _ = writeln!(io::stderr(), "{done} of {total} accounts");
        }
    }
}
