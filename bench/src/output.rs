//! Numbers, tables and progress, for people.

use std::io::{self, Write};

use comfy_table::{CellAlignment, Table, presets};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// Writes to standard output. A reader that has left, such as `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_end()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other,
    }
}

/// Three significant digits, with commas between thousands.
pub fn figure(value: f64) -> String {
    if value == 0.0 || !value.is_finite() {
        return value.to_string();
    }
    let rounded: f64 = format!("{value:.2e}").parse().unwrap_or(value);
    match 2 - rounded.log10().floor() as i32 {
        ..=0 => count(rounded as u64),
        decimals => format!("{rounded:.*}", decimals as usize),
    }
}

pub fn count(value: u64) -> String {
    indicatif::HumanCount(value).to_string()
}

/// A Markdown table that also reads well in a terminal. The first `labels` columns are text, and
/// the rest figures.
pub fn table(
    header: &[&str],
    labels: usize,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> String {
    let mut table = Table::new();
    table
        .load_preset(presets::ASCII_MARKDOWN)
        .set_header(header)
        .add_rows(rows);
    table
        .column_iter_mut()
        .skip(labels)
        .for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table.to_string()
}

/// A bar on a terminal, and otherwise a line for each stage. It has no thread, which would disturb
/// the timing.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{elapsed:>4} [{bar:20}] {wide_msg}")
            .expect("a valid template");
        Self(
            ProgressBar::new(1)
                .with_style(style.progress_chars("=> "))
                .with_finish(ProgressFinish::AndClear),
        )
    }

    pub fn stage(&self, name: &str, steps: usize) {
        if self.0.is_hidden() {
            let _ = writeln!(io::stderr(), "{:>4} s  {name}", self.0.elapsed().as_secs());
        }
        self.0.set_length(steps as u64);
        self.0.set_position(0);
        self.0.set_message(name.to_owned());
    }

    pub fn step(&self) {
        self.0.inc(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let shown = [0.0, 0.11349, 1.9, 9.996, 228.4, 2549.0, 15_049.0].map(figure);
        assert_eq!(
            shown,
            ["0", "0.113", "1.90", "10.0", "228", "2,550", "15,000"]
        );
    }
}
