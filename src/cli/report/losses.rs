//! The sections of a simulation's report on what a policy wastes: idle time, evictions and spread.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fairshard::simulate::Run;

use super::axis::Axis;
use super::chart::{Bars, Colour, bars, longest};
use super::page::{Figure, Section};
use super::units::{grouped, shortened};
use crate::simulate::{Scenario, summary};

/// How many of the most evicted tenants get bars.
const TENANT_BARS: usize = 6;

/// The classes of jobs by racks spanned, each with the most that it includes.
const SPANS: [(&str, usize); 5] =
    [("1", 1), ("2", 2), ("3 or 4", 4), ("5 to 8", 8), ("9 or more", usize::MAX)];

pub fn idle_time(scenarios: &[Scenario<'_>]) -> Section {
    let hours = &scenarios[0].run.figures().hours;
    let unit = summary::hour_unit(hours);
    let row = |(at, (name, _)): (usize, (&str, f64))| {
        let part = |run: &Run<'_>| summary::hour_parts(&run.figures().hours, scenarios)[at].1;
        bar_for_each(name, scenarios, part, |hours| summary::rounded_hours(hours, scenarios))
    };
    let parts = summary::hour_parts(hours, scenarios).into_iter().enumerate();
    let rows: Vec<_> = parts.skip(summary::PARTS_THAT_ARE_NO_WASTE).map(row).collect();
    let caption = format!("{unit}, by cause");
    let by_cause = Figure { caption, svg: bars(&Axis::count(&unit, longest(&rows)), &rows) };
    Section {
        heading: "Lost and idle time",
        about: "Work that stopped jobs lost, and what lay idle although jobs waited for it. \
                Shorter is better."
            .into(),
        legend: legend(scenarios),
        figures: [by_cause].into_iter().chain(evictions(scenarios)).collect(),
    }
}

fn evictions(scenarios: &[Scenario<'_>]) -> Option<Figure> {
    let mut totals = BTreeMap::<&str, usize>::new();
    for job in scenarios.iter().flat_map(|s| s.run.jobs()).filter(|job| job.evictions > 0) {
        *totals.entry(job.tenant).or_default() += job.evictions;
    }
    let mut tenants = Vec::from_iter(totals);
    tenants.sort_by_key(|&(_, evictions)| Reverse(evictions));
    let row = |&(tenant, _): &(&str, usize)| {
        let evictions = |run: &Run<'_>| {
            run.jobs().filter(|job| job.tenant == tenant).map(|job| job.evictions as f64).sum()
        };
        bar_for_each(&shortened(tenant), scenarios, evictions, grouped)
    };
    let rows: Vec<_> = tenants.iter().take(TENANT_BARS).map(row).collect();
    (!rows.is_empty()).then(|| Figure {
        caption: "evictions, of the tenants with the most".into(),
        svg: bars(&Axis::count("evictions", longest(&rows)), &rows),
    })
}

pub fn racks(scenarios: &[Scenario<'_>]) -> Option<Section> {
    let spans = |run: &Run<'_>| -> Vec<usize> {
        let racks = run.jobs().filter(|job| job.tasks > 1).filter_map(|job| job.racks);
        racks.map(|racks| SPANS.partition_point(|&(_, most)| most < racks)).collect()
    };
    let widest = scenarios.iter().flat_map(|scenario| spans(&scenario.run)).max()?;
    let row = |class: usize| {
        let jobs = |run: &Run<'_>| spans(run).into_iter().filter(|&c| c == class).count() as f64;
        let mut row = bar_for_each(SPANS[class].0, scenarios, jobs, grouped);
        for (bar, scenario) in row.bars.iter_mut().zip(scenarios) {
            if scenario.run.figures().racks.is_none() {
                bar.2 = "no racks".into();
            }
        }
        row
    };
    let rows: Vec<_> = (0..=widest).map(row).collect();
    let svg = bars(&Axis::count("jobs", longest(&rows)), &rows);
    Some(Section {
        heading: "Racks spanned",
        about: "A rack is a domain of the topology's narrowest level. Fewer are better.".into(),
        legend: legend(scenarios),
        figures: vec![Figure { caption: "jobs of several tasks, by racks spanned".into(), svg }],
    })
}

pub fn legend(scenarios: &[Scenario<'_>]) -> Vec<(Colour, String)> {
    scenarios.iter().enumerate().map(|(at, s)| (Colour::nth(at), s.label.clone())).collect()
}

fn bar_for_each(
    label: &str,
    scenarios: &[Scenario<'_>],
    length: impl Fn(&Run<'_>) -> f64,
    text: impl Fn(f64) -> String,
) -> Bars {
    let lengths = scenarios.iter().map(|scenario| length(&scenario.run));
    let bars = lengths.enumerate().map(|(at, length)| (Colour::nth(at), length, text(length)));
    Bars { label: label.into(), bars: bars.collect() }
}
