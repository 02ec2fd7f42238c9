//! The two parts of a saved profile that libraries in Rust write: pprof, and the chart.

use ndalloc::track::pprof::{Frame, Writer};
use plotters::prelude::*;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use super::timeline::Sample;

/// A gzipped pprof file. `columns` are names and units; a row is file, line, function and values.
#[pyfunction]
pub(crate) fn profile_pprof(
    columns: Vec<(String, String)>,
    shown: &str,
    rows: Vec<(String, u32, String, Vec<i64>)>,
) -> Vec<u8> {
    let columns: Vec<_> = columns
        .iter()
        .map(|(name, unit)| (&**name, &**unit))
        .collect();
    let mut writer = Writer::new(&columns, shown);
    for (file, line, function, values) in rows {
        writer.add(
            &[Frame {
                function,
                file,
                line,
            }],
            &values,
        );
    }
    writer.finish()
}

const SIZE: (u32, u32) = (1100, 300);
const AXES: RGBColor = RGBColor(128, 128, 128);

/// An SVG of the samples as stacked areas. `colors` are for the rest, live and cached, from below.
#[pyfunction]
pub(crate) fn profile_chart(samples: Vec<Sample>, colors: [(u8, u8, u8); 3]) -> PyResult<String> {
    let mut svg = String::new();
    draw(&mut svg, &samples, colors).map_err(|error| PyRuntimeError::new_err(error.to_string()))?;
    Ok(svg)
}

fn draw(
    svg: &mut String,
    samples: &[Sample],
    colors: [(u8, u8, u8); 3],
) -> Result<(), Box<dyn std::error::Error>> {
    let tops = |sample: &Sample| {
        [
            sample.other,
            sample.other + sample.live,
            sample.other + sample.live + sample.cached,
        ]
    };
    let highest = samples
        .iter()
        .map(|sample| tops(sample)[2])
        .max()
        .unwrap_or(0) as f64;
    let seconds = samples.last().map_or(0.0, |sample| sample.seconds);
    let (unit, bytes) = if highest < 4e9 {
        ("MiB", 1 << 20)
    } else {
        ("GiB", 1 << 30)
    };
    let scaled = |amount: f64| amount / f64::from(bytes);

    let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
    let mut chart = ChartBuilder::on(&area)
        .margin(10)
        .margin_right(30)
        .x_label_area_size(28)
        .y_label_area_size(72)
        .build_cartesian_2d(0.0..seconds.max(1e-3), 0.0..scaled(highest * 1.05).max(1.0))?;
    // Ticks are round numbers, which the narrower type prints without their error.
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
    for (layer, (red, green, blue)) in colors.into_iter().enumerate().rev() {
        let outline = samples
            .iter()
            .map(|sample| (sample.seconds, scaled(tops(sample)[layer] as f64)));
        chart.draw_series(AreaSeries::new(outline, 0.0, RGBColor(red, green, blue)))?;
    }
    Ok(area.present()?)
}
