//! The report of `fairshard simulate`.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use fairshard::simulate::{Capacity, Held, JobRow, Run, Trace};

use super::axis::Axis;
use super::chart::{Bars, Colour, Mark, SMALL, Series, WIDE, bars, longest, plot};
use super::losses::{self, legend};
use super::page::{Figure, Page, Section};
use super::timeline::{STEPS, Timeline};
use super::units::{counted, grouped, shortened, timespan};
use crate::simulate::{Scenario, summary};

/// How many of the largest tenants get a line, and how many get bars.
const TENANT_LINES: usize = 5;
const TENANT_BARS: usize = 6;

const TERMS: &str = "A job's wait is its time in the queue, and any work that it lost by being stopped; p95 is \
    the 95th percentile. Slowdown is the mean of (wait + run time) ÷ run time, with a run time of at least 10 s \
    as divisor. The worst served tenant has the longest mean wait. Idle hours had no demand, or were too few or \
    too scattered for the waiting jobs (fragmentation), or were kept from them by a booking or hold, by another \
    role's guarantee or by their own limit.";

pub fn simulation(
    name: &str,
    setting: &str,
    trace: &Trace,
    scenarios: &[Scenario<'_>],
    notes: &[String],
) -> String {
    let span = scenarios.iter().map(|s| s.run.figures().measured_seconds).fold(1.0, f64::max);
    let report = Report { trace, scenarios, span, largest: largest_tenants(trace, scenarios) };
    let sections = [
        report.utilisation(),
        report.queue(),
        report.shares(),
        report.waits(),
        report.who_waits(),
        losses::idle_time(scenarios),
    ];
    Page {
        title: format!("Simulation of {name}"),
        lead: setting.into(),
        table: summary::table(trace, scenarios),
        notes: [&[TERMS.into()], notes].concat(),
        sections: sections.into_iter().chain(losses::racks(scenarios)).collect(),
    }
    .with_table(&summary::hours_table(scenarios))
}

/// The tenants, by how much of the cluster they ask for and for how long.
fn largest_tenants<'a>(trace: &'a Trace, scenarios: &[Scenario<'a>]) -> Vec<&'a str> {
    let mut demand: HashMap<&str, f64> = trace.tenants().map(|tenant| (tenant, 0.0)).collect();
    for job in scenarios.iter().take(1).flat_map(|scenario| scenario.run.jobs()) {
        let share =
            trace.capacities().iter().map(|c| job.size(&c.name) / c.total).fold(0.0, f64::max);
        *demand.entry(job.tenant).or_default() += share * job.duration_seconds;
    }
    let mut tenants: Vec<&str> = trace.tenants().collect();
    tenants.sort_by(|&a, &b| demand[b].total_cmp(&demand[a]));
    tenants
}

/// The times for which jobs did work that was kept.
fn kept<'a>(run: &Run<'a>) -> impl Iterator<Item = Held<'a>> {
    run.held().filter(|held| held.is_kept)
}

struct Report<'a> {
    trace: &'a Trace,
    scenarios: &'a [Scenario<'a>],
    /// The seconds over which use is measured.
    span: f64,
    largest: Vec<&'a str>,
}

impl Report<'_> {
    fn utilisation(&self) -> Section {
        let Capacity { name, total, .. } = &self.trace.capacities()[0];
        let series = |run: &Run<'_>, colour| {
            let mut used = Timeline::new(self.span);
            for Held { job, seconds, .. } in kept(run) {
                used.add(seconds.start, seconds.end, job.size(name) / total);
            }
            vec![Series { colour, points: used.points() }]
        };
        let y = |_| Axis::percent(&format!("{} in use", shortened(name)), 1.0);
        let about = format!(
            "Use of the resource in most demand, less the work that stopped jobs lost. \
             In all charts over time, a point is a mean over {}.",
            timespan(self.span / STEPS as f64)
        );
        let figures = self.over_time(Mark::Area, y, series);
        Section { heading: "Utilisation", about, legend: Vec::new(), figures }
    }

    fn queue(&self) -> Section {
        let series = |run: &Run<'_>, colour| {
            let mut waiting = Timeline::new(self.span);
            for job in run.jobs() {
                waiting.add(job.submit_seconds, job.end_seconds.unwrap_or(job.submit_seconds), 1.0);
            }
            for held in run.held().filter(|held| held.is_running && held.job.end_seconds.is_some())
            {
                waiting.add(held.seconds.start, held.seconds.end, -1.0);
            }
            vec![Series { colour, points: waiting.points() }]
        };
        let about =
            "Jobs that wait to start, or to start again. Any that never do are left out.".into();
        let figures = self.over_time(Mark::Area, |most| Axis::count("jobs waiting", most), series);
        Section { heading: "Queue length", about, legend: Vec::new(), figures }
    }

    fn shares(&self) -> Section {
        let tenants = || (0..TENANT_LINES).map(Colour::of_tenant).zip(self.largest.iter().copied());
        let series = |run: &Run<'_>, _| {
            tenants().map(|(colour, t)| Series { colour, points: self.share(run, t) }).collect()
        };
        let y = |most| Axis::percent("dominant share", most);
        Section {
            heading: "Shares of the largest tenants",
            about: "A dominant share is the greatest part used of any one resource.".into(),
            legend: tenants().map(|(c, t)| (c, shortened(t))).collect(),
            figures: self.over_time(Mark::Line, y, series),
        }
    }

    fn share(&self, run: &Run<'_>, tenant: &str) -> Vec<(f64, f64)> {
        let mut dominant = Timeline::new(self.span).points();
        for capacity in self.trace.capacities() {
            let mut used = Timeline::new(self.span);
            for Held { job, seconds, .. } in kept(run).filter(|held| held.job.tenant == tenant) {
                used.add(seconds.start, seconds.end, job.size(&capacity.name) / capacity.total);
            }
            dominant
                .iter_mut()
                .zip(used.points())
                .for_each(|(most, this)| most.1 = most.1.max(this.1));
        }
        dominant
    }

    /// A chart over time for each run, all on the same axes. `y` is given the highest value.
    fn over_time(
        &self,
        mark: Mark,
        y: impl Fn(f64) -> Axis,
        series: impl Fn(&Run<'_>, Colour) -> Vec<Series>,
    ) -> Vec<Figure> {
        let charts: Vec<_> =
            self.coloured().map(|(colour, s)| (s, series(&s.run, colour))).collect();
        let points = charts.iter().flat_map(|(_, series)| series).flat_map(|series| &series.points);
        let y = y(points.map(|point| point.1).fold(0.0, f64::max));
        let x = Axis::time("time", self.span).cut_at(self.span);
        let size = match (mark, self.scenarios.len()) {
            // Several lines in one chart need the whole width.
            (Mark::Line, _) | (_, 1) => (WIDE.0, SMALL.1),
            (_, 2 | 4) => (WIDE.0 / 2 - 10, SMALL.1),
            _ => SMALL,
        };
        let figure = |(scenario, series): (&Scenario<'_>, Vec<Series>)| Figure {
            caption: scenario.label.clone(),
            svg: plot(size, &x, &y, mark, &series),
        };
        charts.into_iter().map(figure).collect()
    }

    fn waits(&self) -> Section {
        const POINTS: u32 = 300;
        let sorted_waits = |scenario: &Scenario<'_>| {
            let mut waits: Vec<_> = scenario.run.jobs().filter_map(|j| j.wait_seconds).collect();
            waits.sort_by(f64::total_cmp);
            waits
        };
        let sorted: Vec<_> = self.scenarios.iter().map(sorted_waits).collect();
        let longest = sorted.iter().filter_map(|waits| waits.last().copied()).fold(0.0, f64::max);
        let x = Axis::log_time("wait", longest);
        let curve = |(index, sorted): (usize, &Vec<f64>)| {
            let waits =
                (0..=POINTS).map(|n| (x.end.ln_1p() * f64::from(n) / f64::from(POINTS)).exp_m1());
            // The margin is for rounding error, which would leave out the longest wait.
            let within = |wait: f64| sorted.partition_point(|&other| other <= wait * (1.0 + 1e-9));
            let points = waits.map(|wait| (wait, within(wait) as f64 / sorted.len().max(1) as f64));
            Series { colour: Colour::nth(index), points: points.collect() }
        };
        let curves: Vec<_> = sorted.iter().enumerate().map(curve).collect();
        let svg = plot(WIDE, &x, &Axis::percent("jobs started", 1.0), Mark::Line, &curves);
        let mut about = "How many jobs start within a given wait. Higher is better.".to_string();
        for (index, waits) in sorted.iter().enumerate() {
            if let Some(twin) = sorted[..index].iter().position(|twin| twin == waits) {
                let [under, over] = [index, twin].map(|index| &self.scenarios[index].label);
                about += &format!(" The line of {under} lies under that of {over}.");
            }
        }
        Section {
            heading: "Distribution of waits",
            about,
            legend: legend(self.scenarios),
            figures: vec![Figure { caption: String::new(), svg }],
        }
    }

    fn who_waits(&self) -> Section {
        let worst =
            self.scenarios.iter().filter_map(|s| s.run.figures().worst_served_tenant.as_deref());
        let shown: BTreeSet<&str> =
            self.largest.iter().copied().take(TENANT_BARS).chain(worst).collect();
        let ranked: Vec<&str> =
            self.largest.iter().copied().filter(|tenant| shown.contains(tenant)).collect();
        let by_tenant = self.mean_waits(
            |job| ranked.iter().position(|&tenant| tenant == job.tenant),
            |rank| shortened(ranked[rank]),
        );
        let resource = &self.trace.capacities()[0].name;
        let whole = self
            .scenarios
            .iter()
            .take(1)
            .flat_map(|s| s.run.jobs())
            .all(|job| job.size(resource).fract() == 0.0);
        let by_size =
            self.mean_waits(|job| Some(size_class(job.size(resource))), |c| size_label(c, whole));
        let tenants = match shown.len() == self.largest.len() {
            true => "by tenant, largest first".into(),
            false => format!("by tenant: the {TENANT_BARS} largest, and the worst served"),
        };
        Section {
            heading: "Who waits",
            about: "Mean wait in each run, in the order of the legend. Shorter is better.".into(),
            legend: legend(self.scenarios),
            figures: vec![
                Figure { caption: tenants, svg: by_tenant },
                Figure {
                    caption: format!("by job size, in {}", shortened(resource)),
                    svg: by_size,
                },
            ],
        }
    }

    /// A bar chart with a row for each class of job.
    fn mean_waits(
        &self,
        class: impl Fn(&JobRow<'_>) -> Option<usize>,
        label: impl Fn(usize) -> String,
    ) -> String {
        let mut classes = BTreeMap::<usize, Vec<ClassWaits>>::new();
        let empty = || vec![ClassWaits::default(); self.scenarios.len()];
        for (index, scenario) in self.scenarios.iter().enumerate() {
            for job in scenario.run.jobs() {
                if let Some(class) = class(&job) {
                    classes.entry(class).or_insert_with(empty)[index].add(&job);
                }
            }
        }
        let bar = |(index, waits): (usize, &ClassWaits)| match waits.mean() {
            Some(wait) => (Colour::nth(index), wait, timespan(wait)),
            None => (Colour::nth(index), 0.0, "never placed".into()),
        };
        let row = |(&class, runs): (&usize, &Vec<ClassWaits>)| Bars {
            label: format!("{} ({})", label(class), counted(runs[0].jobs, "job")),
            bars: runs.iter().enumerate().map(bar).collect(),
        };
        let rows: Vec<Bars> = classes.iter().map(row).collect();
        bars(&Axis::time("mean wait", longest(&rows)), &rows)
    }

    fn coloured(&self) -> impl Iterator<Item = (Colour, &Scenario<'_>)> {
        self.scenarios.iter().enumerate().map(|(index, scenario)| (Colour::nth(index), scenario))
    }
}

/// The waits of one class of job in one run.
#[derive(Clone, Default)]
struct ClassWaits {
    jobs: usize,
    started: usize,
    seconds: f64,
}

impl ClassWaits {
    fn add(&mut self, job: &JobRow<'_>) {
        self.jobs += 1;
        self.started += usize::from(job.wait_seconds.is_some());
        self.seconds += job.wait_seconds.unwrap_or(0.0);
    }

    fn mean(&self) -> Option<f64> {
        (self.started > 0).then(|| self.seconds / self.started as f64)
    }
}

/// 0 for none, then a class for each power of four.
fn size_class(size: f64) -> usize {
    if size > 0.0 { 1 + (size.log2() / 2.0).ceil().max(0.0) as usize } else { 0 }
}

fn size_label(class: usize, whole: bool) -> String {
    let most = 4_f64.powi(class as i32 - 1);
    match (class, whole) {
        (0, _) => "none".into(),
        (1, true) => "1".into(),
        (1, false) => "up to 1".into(),
        (_, true) => format!("{} to {}", grouped(most / 4.0 + 1.0), grouped(most)),
        (_, false) => format!("over {}, to {}", grouped(most / 4.0), grouped(most)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_class_includes_its_upper_end() {
        let labels = [0.0, 1.0, 4.0, 5.0, 64.0].map(|size| size_label(size_class(size), true));
        assert_eq!(labels, ["none", "1", "2 to 4", "5 to 16", "17 to 64"]);
        assert_eq!(size_label(size_class(1.5), false), "over 1, to 4");
    }
}
