//! The bookings and the maintenance that is to come, along a time axis that starts now.

use std::collections::BTreeMap;

use super::palette::Palette;
use crate::report::axis::Axis;
use crate::report::units::{counted, grouped, shortened, timespan};
use crate::show::{Booking, Overview, amount, visible};

/// The axis is at least so many seconds long.
const LEAST_SPAN: f64 = 60.0;

/// It ends at so many times the latest start, so that one long job does not squeeze the rest.
const MOST_SPAN_PER_START: f64 = 4.0;

/// It is never cut shorter than this for that reason.
const DAY: f64 = 86_400.0;

pub struct Schedule {
    pub about: String,
    pub axis: String,
    /// Each tick's place in percent, and its label.
    pub ticks: Vec<(f64, String)>,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: String,
    pub size: String,
    pub when: String,
    pub colour: &'static str,
    /// Seconds from now, where they are known.
    start: Option<f64>,
    end: Option<f64>,
    /// Where its bar is, in percent, and the class that says how that ends.
    pub left: f64,
    pub width: f64,
    pub class: &'static str,
}

impl Schedule {
    /// It shows at most `most` bookings, and as many windows.
    pub fn new(overview: &Overview, palette: &Palette, most: usize) -> Self {
        let booked =
            overview.bookings.iter().take(most).map(|b| Row::of_booking(b, overview, palette));
        let mut rows: Vec<_> = booked.collect();
        let about = match (rows.len(), overview.bookings.len()) {
            (_, 0) => "Nothing is booked.".into(),
            (shown, all) if shown == all => {
                "The room that is kept for waiting requests, by when they are expected to run."
                    .into()
            }
            (shown, all) => format!(
                "The first {shown} of {} bookings in line, by when they are expected to run.",
                grouped(all as f64)
            ),
        };
        rows.extend(maintenance(overview).take(most));
        rows.sort_by(|a, b| a.start.unwrap_or(f64::MAX).total_cmp(&b.start.unwrap_or(f64::MAX)));

        let start = rows.iter().filter_map(|row| row.start).fold(0.0, f64::max);
        let end = rows.iter().filter_map(|row| row.end).fold(start * 1.25, f64::max);
        let axis =
            Axis::time("from now", end.clamp(LEAST_SPAN, DAY.max(start * MOST_SPAN_PER_START)));
        let percent = |seconds: f64| (seconds / axis.end * 1e4).round().min(1e4) / 100.0;
        for row in &mut rows {
            row.left = percent(row.start.unwrap_or(0.0));
            row.width = percent(row.end.unwrap_or(axis.end)) - row.left;
            row.class = match (row.start, row.end) {
                (None, _) => "untimed",
                (_, Some(end)) if end <= axis.end => "timed",
                _ => "open",
            };
        }
        let ticks = axis.ticks().map(|(seconds, label)| (percent(seconds), label.into())).collect();
        Self { about, ticks, rows, axis: axis.title }
    }
}

impl Row {
    fn new(
        name: String,
        size: String,
        colour: &'static str,
        start: Option<f64>,
        end: Option<f64>,
    ) -> Self {
        let from =
            |start: f64| if start > 0.0 { format!("in {}", timespan(start)) } else { "now".into() };
        let when = match (start, end) {
            (None, _) => "no time yet".into(),
            (Some(start), None) => format!("{}, with no end", from(start)),
            (Some(start), Some(end)) => format!("{}, for {}", from(start), timespan(end - start)),
        };
        Self { name, size, when, colour, start, end, left: 0.0, width: 0.0, class: "" }
    }

    fn of_booking(booking: &Booking, overview: &Overview, palette: &Palette) -> Self {
        let [request, role, resource] =
            [&booking.request, booking.role.as_str(), &overview.resource]
                .map(|text| shortened(&visible(text)));
        let size = match booking.agents.len() {
            0 => format!("{} {resource} of quota", amount(booking.amount)),
            agents => {
                format!("{} {resource} on {}", amount(booking.amount), counted(agents, "agent"))
            }
        };
        let [start, end] =
            [booking.starts_at, booking.ends_at].map(|time| Some(time? - overview.seconds));
        Self::new(format!("{request} ({role})"), size, palette.of(&booking.role), start, end)
    }
}

/// A row for each window that has not closed, the earliest first.
fn maintenance(overview: &Overview) -> impl Iterator<Item = Row> {
    let mut windows = BTreeMap::<_, (usize, f64)>::new();
    for agent in &overview.agents {
        if let Some(window) = agent.maintenance {
            let (agents, total) = windows.entry((window.start, window.duration)).or_default();
            *agents += 1;
            *total += agent.room.total;
        }
    }
    windows.into_iter().filter_map(|((start, duration), (agents, total))| {
        let start = start.as_secs_f64() - overview.seconds;
        let end = duration.map(|duration| start + duration.as_secs_f64());
        let resource = shortened(&visible(&overview.resource));
        let size = format!("{} {resource} on {}", amount(total), counted(agents, "agent"));
        let row = || Row::new("maintenance".into(), size, "var(--down)", Some(start.max(0.0)), end);
        end.is_none_or(|end| end > 0.0).then(row)
    })
}
