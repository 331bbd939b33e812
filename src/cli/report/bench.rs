//! The report of `fairshard bench`.

use std::time::Duration;

use super::Table;
use super::axis::Axis;
use super::chart::{Colour, Mark, Series, WIDE, plot};
use super::page::{Figure, Page, Section};
use super::units::{grouped, timespan};

/// More dots than this would not be seen, and would swell the file.
const MOST_DOTS: usize = 2000;

/// One timed round.
pub struct RoundSample {
    pub filters_live: u64,
    pub latency: Duration,
    pub grants: u64,
}

/// A page that plots the latency of each round against the filters that were live.
pub fn bench(title: &str, rounds: &[RoundSample]) -> String {
    let mut latencies: Vec<f64> = rounds.iter().map(|round| round.latency.as_secs_f64()).collect();
    latencies.sort_by(f64::total_cmp);
    let latency = |percent: usize| {
        let nearest_rank = (latencies.len() * percent).div_ceil(100).saturating_sub(1);
        latencies.get(nearest_rank).copied().map_or_else(|| "-".into(), timespan)
    };
    let offers: f64 = rounds.iter().map(|round| round.grants as f64).sum();
    let filters = rounds.iter().map(|round| round.filters_live).max().unwrap_or(0) as f64;
    let header =
        ["offers or placements", "most filters live", "median round", "p90", "p99", "slowest"];
    let row = vec![
        grouped(offers),
        grouped(filters),
        latency(50),
        latency(90),
        latency(99),
        latency(100),
    ];

    let stride = rounds.len().div_ceil(MOST_DOTS).max(1);
    let numbered: Vec<_> = (1_usize..).zip(rounds).collect();
    let shown =
        numbered.chunks(stride).filter_map(|run| run.iter().max_by_key(|(_, round)| round.latency));
    let each = match stride {
        1 => "Each dot is a round.".into(),
        _ => format!("Each dot is the slowest of {stride} rounds in a row."),
    };
    // A round with nothing to give is far quicker, and would pass for a speed-up.
    let (busy, idle): (Vec<_>, Vec<_>) = shown.partition(|(_, round)| round.grants > 0);
    let kinds =
        [(0, "rounds that gave out resources", busy), (1, "rounds with nothing to give", idle)];
    let kinds: Vec<_> = kinds.into_iter().filter(|(_, _, rounds)| !rounds.is_empty()).collect();

    let y = Axis::time("round latency", latencies.last().copied().unwrap_or(0.0));
    let section = |heading, about, x: Axis, position: fn(usize, &RoundSample) -> f64| {
        let series = kinds.iter().map(|(colour, _, rounds)| Series {
            colour: Colour::nth(*colour),
            points: rounds
                .iter()
                .map(|(n, round)| (position(*n, round), round.latency.as_secs_f64()))
                .collect(),
        });
        let svg = plot(WIDE, &x, &y, Mark::Dots, &series.collect::<Vec<_>>());
        let legend =
            kinds.iter().map(|&(colour, name, _)| (Colour::nth(colour), name.into())).collect();
        Section { heading, about, legend, figures: vec![Figure { caption: String::new(), svg }] }
    };
    let sections = vec![
        section(
            "Round latency against live filters",
            format!(
                "{each} A level row of dots means that rounds do not slow down as declines pile up."
            ),
            Axis::count("filters live", filters),
            |_, round| round.filters_live as f64,
        ),
        section(
            "Round latency over the run",
            each,
            Axis::count("round", rounds.len() as f64),
            |n, _| n as f64,
        ),
    ];
    let table = Table { header: header.map(String::from).into(), rows: vec![row] };
    let lead = "Each latency is that of one round, without the answers to its offers.".into();
    Page { title: title.into(), lead, table, notes: Vec::new(), sections }.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rounds(count: u64) -> Vec<RoundSample> {
        let latency = |round| Duration::from_micros(if round == 77 { 9000 } else { 500 });
        (0..count)
            .map(|n| RoundSample { filters_live: n * 100, latency: latency(n), grants: 100 })
            .collect()
    }

    #[test]
    fn each_round_is_a_dot_in_both_charts() {
        let page = bench("<b>", &rounds(30));
        assert_eq!(page.matches("<circle").count(), 60);
        assert!(page.contains("round latency (µs)") && !page.contains("<b>"));
    }

    #[test]
    fn a_long_run_stays_small_and_keeps_its_slowest_round() {
        let page = bench("long", &rounds(300_000));
        assert!(page.len() < 2_000_000);
        assert!(page.contains("<td>9.0 ms</td>") && page.contains("slowest of 150 rounds"));
    }

    #[test]
    fn no_rounds_make_an_empty_chart() {
        let page = bench("none", &[]);
        assert!(page.contains("<svg") && !page.contains("<circle"));
    }
}
