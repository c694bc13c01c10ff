//! The README's chart: the time of a lookup, on a logarithmic scale.

use anyhow::Result;
use clap::ValueEnum;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::plan::{Contender, Scenario};
use super::report::{Measure, Report};
use crate::output::{count, figure};

const PANELS: [(Scenario, &str); 3] = [
    (Scenario::NewKey, "A user never asked for before"),
    (Scenario::Getpwuid, "A user asked for before"),
    (Scenario::Getgrouplist, "A user's groups, asked before"),
];
/// The powers of ten, in µs, at the ends of each panel.
const DECADES: (i32, i32) = (-2, 5);
const TICKS: [(i32, &str); 3] = [(-1, "0.1 µs"), (1, "10 µs"), (3, "1 ms")];

const LABELS_WIDTH: i32 = 200;
const PANEL_WIDTH: i32 = 230;
const PANEL_GAP: i32 = 10;
const TOP: i32 = 78;
const ROW: i32 = 26;

const OURS: RGBColor = RGBColor(214, 88, 16);
const THEIRS: RGBColor = RGBColor(140, 152, 166);
const INK: RGBColor = RGBColor(36, 41, 47);
const FAINT: RGBColor = RGBColor(101, 109, 118);
const GRID: RGBColor = RGBColor(226, 230, 234);

/// The SVG, unless the run has none of its figures.
pub fn draw(report: &Report) -> Result<Option<String>> {
    let value = |scenario, who| report.median(Measure::Call(scenario, who));
    let is_shown = |&who: &Contender| {
        who != Contender::Echo && PANELS.iter().any(|panel| value(panel.0, who).is_some())
    };
    let rows: Vec<_> = Contender::value_variants()
        .iter()
        .copied()
        .filter(is_shown)
        .collect();
    if rows.is_empty() {
        return Ok(None);
    }
    let bottom = TOP + ROW * rows.len() as i32;
    let width = LABELS_WIDTH + (PANEL_WIDTH + PANEL_GAP) * PANELS.len() as i32;
    let mut svg = String::new();
    let area =
        SVGBackend::with_string(&mut svg, (width as u32, bottom as u32 + 30)).into_drawing_area();
    let text = |text: &str, at, size: i32, colour: &RGBColor, side| {
        area.draw_text(
            text,
            &("sans-serif", size)
                .into_font()
                .color(colour)
                .pos(Pos::new(side, VPos::Center)),
            at,
        )
    };
    let middle = |row: usize| TOP + ROW * row as i32 + ROW / 2;

    area.fill(&WHITE)?;
    let users = count(report.setting.users as u64);
    let title = format!(
        "Microseconds for one lookup through glibc, {users} users (logarithmic; shorter is better)"
    );
    text(&title, (12, 24), 20, &INK, HPos::Left)?;
    for (row, who) in rows.iter().enumerate() {
        let colour = if who.is_ours() { &OURS } else { &INK };
        text(
            &who.label().replace('`', ""),
            (LABELS_WIDTH - 10, middle(row)),
            16,
            colour,
            HPos::Right,
        )?;
    }
    for (panel, (scenario, heading)) in (0..).zip(PANELS) {
        let left = LABELS_WIDTH + (PANEL_WIDTH + PANEL_GAP) * panel;
        let place = |decade: f64| {
            let share = (decade - f64::from(DECADES.0)) / f64::from(DECADES.1 - DECADES.0);
            left + (share.clamp(0.0, 1.0) * f64::from(PANEL_WIDTH - 20)) as i32
        };
        text(heading, (left, TOP - 16), 16, &INK, HPos::Left)?;
        for (decade, label) in TICKS {
            let x = place(decade.into());
            area.draw(&PathElement::new([(x, TOP), (x, bottom)], GRID))?;
            text(label, (x, bottom + 12), 14, &FAINT, HPos::Center)?;
        }
        for (row, &who) in rows.iter().enumerate() {
            let Some(micros) = value(scenario, who) else {
                continue;
            };
            let x = place(micros.log10());
            let y = middle(row);
            let colour = if who.is_ours() { OURS } else { THEIRS };
            area.draw(&Rectangle::new(
                [(left, y - 8), (x, y + 8)],
                colour.filled(),
            ))?;
            text(&figure(micros), (x + 5, y), 15, &INK, HPos::Left)?;
        }
    }
    area.present()?;
    drop(area);
    Ok(Some(svg))
}
