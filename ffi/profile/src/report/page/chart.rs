//! Memory over time, as stacked areas for the lines that held the most.

use std::cmp::Reverse;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use rustc_hash::FxHashMap;

use crate::report::Report;
use crate::report::words::{shortened, size};

const SIZE: (u32, u32) = (1100, 280);
const MOST_POINTS: f64 = 500.0;
const SOURCE_WIDTH: usize = 50;
const AXES: RGBColor = RGBColor(128, 128, 128);
/// Colours that colour-blind readers can tell apart.
const LINES: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
];
const PEAK: RGBColor = RGBColor(220, 50, 47);
const NO_LINE: RGBColor = RGBColor(176, 180, 186);
const OTHER_LINES: RGBColor = RGBColor(122, 104, 160);
const CACHED: RGBColor = RGBColor(232, 222, 150);

/// An area's entry in the legend.
pub(super) struct Key {
    pub name: String,
    pub source: String,
    /// For CSS.
    pub color: String,
}

pub(super) struct Chart {
    /// From below.
    pub keys: Vec<Key>,
    pub svg: String,
}

/// All processes at one time.
#[derive(Default)]
struct Point {
    seconds: f64,
    in_use: u64,
    cached: u64,
    /// By row.
    lines: FxHashMap<usize, u64>,
}

impl Point {
    fn at(report: &Report, seconds: f64) -> Self {
        let mut point = Self {
            seconds,
            in_use: report.parent().map_or(0, |parent| parent.first.in_use()),
            ..Self::default()
        };
        for process in &report.processes {
            if let Some(measurement) = report.combined.measurement(&process.snapshot, seconds) {
                point.in_use += process.snapshot.growth(measurement.usage);
                point.cached += measurement.usage.cached;
                for (stack, share) in process.snapshot.shares(measurement) {
                    *point.lines.entry(process.traces[&stack].row()).or_default() += share.bytes;
                }
            }
        }
        point
    }

    /// The upper edge of each area.
    fn edges(&self, rows: &[usize]) -> Vec<u64> {
        let held: u64 = self.lines.values().sum();
        let mut edges = vec![self.in_use.saturating_sub(held)];
        for row in rows {
            edges.push(edges[edges.len() - 1] + self.lines.get(row).unwrap_or(&0));
        }
        edges.extend([edges[0] + held, edges[0] + held + self.cached]);
        edges
    }
}

impl Chart {
    pub fn new(report: &Report) -> Self {
        let seconds = report.seconds().max(1e-3);
        let column = |step: &(f64, u64)| (step.0 / seconds * MOST_POINTS) as u64;
        let columns = report
            .combined
            .steps
            .chunk_by(|a, b| column(a) == column(b));
        let highest = columns.filter_map(|steps| steps.iter().max_by_key(|step| step.1));
        let times = highest.map(|step| step.0).filter(|&time| time < seconds);
        let points = Vec::from_iter(times.chain([seconds]).map(|time| Point::at(report, time)));

        let mut most = FxHashMap::<usize, u64>::default();
        for (&row, &bytes) in points.iter().flat_map(|point| &point.lines) {
            let most = most.entry(row).or_default();
            *most = bytes.max(*most);
        }
        let mut rows = Vec::from_iter(most.keys().copied());
        rows.retain(|row| most[row] > report.growth() / 100);
        rows.sort_by_key(|row| Reverse(most[row]));
        rows.truncate(LINES.len());
        // Those that came first lie lowest, which keeps the areas usage.
        rows.sort_by_key(|row| {
            points
                .iter()
                .position(|point| point.lines.contains_key(row))
        });

        let mut areas = vec![("on no line", "", NO_LINE)];
        let lines = rows.iter().map(|&row| &report.rows[row]).zip(LINES);
        areas.extend(lines.map(|(row, color)| (&*row._place, &*row.source, color)));
        areas.extend([("other lines", "", OTHER_LINES), ("cached", "", CACHED)]);
        let edges = Vec::from_iter(points.iter().map(|each| (each.seconds, each.edges(&rows))));
        let mut svg = String::new();
        let peak = format!("peak: {} of growth", size(report.growth()));
        // Drawing into a string has nothing to fail on.
        _ = draw(
            &mut svg,
            seconds,
            &edges,
            &areas,
            (report.combined.peak_time.min(seconds), &peak),
        );
        let key = |&(name, source, RGBColor(red, green, blue)): &(&str, &str, _)| Key {
            name: name.into(),
            source: shortened(source, SOURCE_WIDTH),
            color: format!("rgb({red}, {green}, {blue})"),
        };
        let keys = areas.iter().map(key).collect();
        Self { keys, svg }
    }
}

fn draw(
    svg: &mut String,
    seconds: f64,
    edges: &[(f64, Vec<u64>)],
    areas: &[(&str, &str, RGBColor)],
    (peak_time, peak_label): (f64, &str),
) -> Result<(), Box<dyn std::error::Error>> {
    let highest = edges.iter().flat_map(|(_, edges)| edges).max();
    let highest = highest.map_or(0.0, |&bytes| bytes as f64);
    let (unit, bytes) = if highest < 4e9 {
        ("MiB", 1 << 20)
    } else {
        ("GiB", 1 << 30)
    };
    let scaled = |amount: f64| amount / f64::from(bytes);

    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .margin_top(24)
        .margin_right(30)
        .x_label_area_size(28)
        .y_label_area_size(72)
        .build_cartesian_2d(0.0..seconds, 0.0..scaled(highest * 1.05).max(1.0))?;
    // Ticks are round numbers. Printing them as `f32` hides the rounding error of `f64`.
    chart
        .configure_mesh()
        .disable_x_mesh()
        .max_light_lines(0)
        .bold_line_style(AXES.mix(0.25))
        .axis_style(AXES)
        .label_style(("sans-serif", 16).into_font().color(&AXES))
        .y_labels(8)
        .x_label_formatter(&|&seconds| format!("{} s", seconds as f32))
        .y_label_formatter(&|&amount| format!("{} {unit}", amount as f32))
        .draw()?;
    // Each area is painted over the lower part of the one before.
    for (layer, &(.., color)) in areas.iter().enumerate().rev() {
        let outline =
            (edges.iter()).map(|(seconds, edges)| (*seconds, scaled(edges[layer] as f64)));
        chart.draw_series(AreaSeries::new(outline, 0.0, color))?;
    }
    let top = (peak_time, chart.y_range().end);
    chart.draw_series([PathElement::new(
        [(peak_time, 0.0), top],
        PEAK.stroke_width(2),
    )])?;
    let side = if peak_time < seconds / 2.0 {
        HPos::Left
    } else {
        HPos::Right
    };
    let style = ("sans-serif", 16)
        .into_font()
        .color(&PEAK)
        .pos(Pos::new(side, VPos::Bottom));
    chart.draw_series([Text::new(peak_label.to_owned(), top, style)])?;
    Ok(area.present()?)
}
