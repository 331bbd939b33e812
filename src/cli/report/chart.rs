//! Line, bar and scatter charts as SVG. Plotters escapes the text that it draws.

use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::axis::Axis;

/// Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
const COLOURS: [RGBColor; 5] = [
    RGBColor(0x00, 0x72, 0xb2),
    RGBColor(0xe6, 0x9f, 0x00),
    RGBColor(0x00, 0x9e, 0x73),
    RGBColor(0xcc, 0x79, 0xa7),
    RGBColor(0x33, 0x33, 0x33),
];
/// Paul Tol's muted colours, as safe, so that a tenant is not taken for an ordering.
const TENANT_COLOURS: [RGBColor; 5] = [
    RGBColor(0x33, 0x22, 0x88),
    RGBColor(0x88, 0xcc, 0xee),
    RGBColor(0x99, 0x99, 0x33),
    RGBColor(0xcc, 0x66, 0x77),
    RGBColor(0x11, 0x77, 0x33),
];
const INK: RGBColor = RGBColor(0x33, 0x33, 0x33);
const GRID: RGBColor = RGBColor(0xe6, 0xe6, 0xe6);

/// Sizes in pixels, for three charts to a row, two, and one.
pub const SMALL: (u32, u32) = (390, 210);
const HALF_WIDTH: u32 = 590;
pub const WIDE: (u32, u32) = (1200, 340);

#[derive(Clone, Copy)]
pub struct Colour(RGBColor);

impl Colour {
    pub fn nth(index: usize) -> Self {
        Self(COLOURS[index % COLOURS.len()])
    }

    pub fn of_tenant(rank: usize) -> Self {
        Self(TENANT_COLOURS[rank % TENANT_COLOURS.len()])
    }

    pub fn css(&self) -> String {
        format!("#{:02x}{:02x}{:02x}", self.0.0, self.0.1, self.0.2)
    }
}

#[derive(Clone, Copy)]
pub enum Mark {
    Line,
    Area,
    Dots,
}

pub struct Series {
    pub colour: Colour,
    pub points: Vec<(f64, f64)>,
}

/// A row of a bar chart, with a bar for each colour. A bar has a length and a label.
pub struct Bars {
    pub label: String,
    pub bars: Vec<(Colour, f64, String)>,
}

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn<T = ()> = Result<T, DrawingAreaErrorKind<std::io::Error>>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<Axis, Axis>>;

pub fn plot(size: (u32, u32), x: &Axis, y: &Axis, mark: Mark, series: &[Series]) -> String {
    svg(size, |canvas| {
        let mut chart = frame(canvas, x, y, 56, 22)?;
        // The first series is drawn last, so that it is never hidden.
        for Series { colour: Colour(colour), points } in series.iter().rev() {
            let points = points.iter().copied();
            match mark {
                Mark::Line => chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?,
                Mark::Area => chart.draw_series(
                    AreaSeries::new(points, 0.0, colour.mix(0.25)).border_style(colour),
                )?,
                Mark::Dots => chart
                    .draw_series(points.map(|at| Circle::new(at, 4, colour.mix(0.7).filled())))?,
            };
        }
        Ok(())
    })
}

pub fn longest(rows: &[Bars]) -> f64 {
    rows.iter().flat_map(|row| &row.bars).map(|bar| bar.1).fold(0.0, f64::max)
}

pub fn bars(x: &Axis, rows: &[Bars]) -> String {
    const BAR: i32 = 13;
    let each = rows.iter().map(|row| row.bars.len()).max().unwrap_or(0) as i32;
    let longest = rows.iter().map(|row| row.label.chars().count()).max().unwrap_or(0) as u32;
    let height = rows.len().max(1) as u32 * (each * BAR + 12) as u32 + 50;
    svg((HALF_WIDTH, height), |canvas| {
        let chart = frame(canvas, x, &Axis::rows(rows.len()), longest * 7 + 16, 60)?;
        let text = |side, size| font(size).pos(Pos::new(side, VPos::Center));
        for (index, row) in rows.iter().enumerate() {
            let at = |length| chart.backend_coord(&(length, (rows.len() - index) as f64 - 0.5));
            let (left, middle) = at(0.0);
            canvas.draw_text(&row.label, &text(HPos::Right, 15), (left - 8, middle))?;
            for (slot, (Colour(colour), length, label)) in (0..).zip(&row.bars) {
                let (top, right) = (middle - each * BAR / 2 + slot * BAR, at(*length).0);
                canvas.draw(&Rectangle::new(
                    [(left, top), (right, top + BAR - 2)],
                    colour.filled(),
                ))?;
                canvas.draw_text(label, &text(HPos::Left, 13), (right + 4, top + BAR / 2))?;
            }
        }
        Ok(())
    })
}

fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

fn frame<'a, 'b>(
    canvas: &'a Canvas<'b>,
    x: &Axis,
    y: &Axis,
    left: u32,
    right: u32,
) -> Drawn<Chart<'a, 'b>> {
    let mut chart = ChartBuilder::on(canvas)
        .margin_top(10)
        .margin_right(right)
        .x_label_area_size(40)
        .y_label_area_size(left)
        .build_cartesian_2d(x.clone(), y.clone())?;
    chart
        .configure_mesh()
        .bold_line_style(GRID)
        .axis_style(INK)
        .label_style(font(15))
        .x_desc(&x.title)
        .y_desc(&y.title)
        .x_label_formatter(&|&value| x.label(value))
        .y_label_formatter(&|&value| y.label(value))
        .draw()?;
    Ok(chart)
}

fn svg(size: (u32, u32), draw: impl FnOnce(&Canvas<'_>) -> Drawn) -> String {
    let mut text = String::new();
    let canvas = SVGBackend::with_string(&mut text, size).into_drawing_area();
    draw(&canvas).and_then(|()| canvas.present()).expect("drawing into a string does no I/O");
    drop(canvas);
    text
}
