//! The comparison of runs, as a table and as JSON.

use std::collections::HashMap;

use fairshard::Ordering;
use fairshard::simulate::{Column, ResourceHours, Run, Trace};
use serde_json::{Value, json};

use super::Scenario;
use crate::report::Table;
use crate::report::units::{counted, grouped, shortened, timespan};

/// One sentence on what was simulated.
pub fn setting(trace: &Trace, scenarios: &[Scenario<'_>]) -> String {
    let totals = trace.capacities().iter().take(5).map(|capacity| {
        let name = if capacity.name == "mem" { "MB" } else { &capacity.name };
        format!("{} {}", grouped(capacity.total), shortened(name))
    });
    let totals: Vec<_> = totals.collect();
    let machine = match trace.node_count() {
        1 => totals.join(", "),
        nodes => format!("{} ({})", counted(nodes, "node"), totals.join(", ")),
    };
    let mut holds: Vec<_> = scenarios.iter().map(|scenario| holds(&scenario.run)).collect();
    holds.dedup();
    let holds = match &holds[..] {
        [same] => same,
        _ => "holds as each policy sets them",
    };
    let (jobs, tenants) =
        (counted(trace.job_count(), "job"), counted(trace.tenants().len(), "tenant"));
    let mut figures = scenarios.iter().map(|scenario| scenario.run.figures());
    let measured =
        match figures.find(|figures| figures.measured_seconds != figures.makespan_seconds) {
            Some(figures) => {
                format!("over the {} in which jobs arrive", timespan(figures.measured_seconds))
            }
            None => "until the last job ends".into(),
        };
    format!("{jobs} of {tenants} on {machine}, with {holds}. Use is measured {measured}.")
}

/// One line on a run that has just ended.
pub fn headline(trace: &Trace, scenario: &Scenario<'_>) -> String {
    let Table { header, rows } = table(trace, std::slice::from_ref(scenario));
    let cells = header.iter().zip(&rows[0]).skip(1).map(|(name, cell)| format!("{name} {cell}"));
    let evictions = grouped(scenario.run.figures().evictions as f64);
    format!("{}: {}, evictions {evictions}", scenario.label, Vec::from_iter(cells).join(", "))
}

fn holds(run: &Run<'_>) -> String {
    let Some(wait) = run.hold_after() else { return "no holds".into() };
    let after = timespan(wait.as_secs_f64());
    match run.bookings().map(|bookings| counted(bookings as usize, "booking")) {
        None => format!("holds after {after}"),
        Some(bookings) if wait.is_zero() => format!("backfill around {bookings}"),
        Some(bookings) => format!("backfill around {bookings} made after {after}"),
    }
}

pub fn table(trace: &Trace, scenarios: &[Scenario<'_>]) -> Table {
    let or_dash = |cell: Option<String>| cell.unwrap_or_else(|| "-".into());
    let row = |scenario: &Scenario<'_>| {
        let figures = scenario.run.figures();
        let worst = figures.worst_served_tenant.as_ref().map(|tenant| {
            let wait = figures.tenants[tenant].mean_wait_seconds;
            format!("{} ({})", shortened(tenant), timespan(wait))
        });
        vec![
            scenario.label.clone(),
            format!("{:.1}%", figures.utilization * 100.0),
            or_dash(figures.mean_wait_seconds.map(timespan)),
            or_dash(figures.median_wait_seconds.map(timespan)),
            or_dash(figures.p95_wait_seconds.map(timespan)),
            or_dash(figures.mean_bounded_slowdown.map(|slowdown| format!("{slowdown:.1}"))),
            or_dash(worst),
            grouped(figures.skipped as f64),
            grouped(figures.never_placed as f64),
        ]
    };
    let is_ordering = |s: &Scenario<'_>| s.label == s.run.figures().ordering.to_string();
    let first = if scenarios.iter().all(is_ordering) { "ordering" } else { "policy" };
    let used = format!("{} used", shortened(&trace.capacities()[0].name));
    let header = [first, &used, "mean wait", "median", "p95", "slowdown", "worst served"];
    let header = header.into_iter().chain(["skipped", "never placed"]).map(String::from).collect();
    Table { header, rows: scenarios.iter().map(row).collect() }
}

/// The first so many of the [`hour_parts`] are nothing that a policy could win back.
pub const PARTS_THAT_ARE_NO_WASTE: usize = 2;

/// The parts of the cluster's time, by name. `down` is there only if some run had outages.
pub fn hour_parts(hours: &ResourceHours, scenarios: &[Scenario<'_>]) -> Vec<(&'static str, f64)> {
    let usual = [
        ("used", hours.used),
        ("no demand", hours.no_demand),
        ("fragmentation", hours.fragmentation),
        ("booking", hours.booking),
        ("guarantee", hours.guarantee),
        ("limit", hours.limit),
        ("lost", hours.lost),
    ];
    usual.into_iter().chain(has_outages(scenarios).then_some(("down", hours.down))).collect()
}

fn has_outages(scenarios: &[Scenario<'_>]) -> bool {
    let mut figures = scenarios.iter().map(|scenario| scenario.run.figures());
    figures.any(|figures| figures.hours.down > 0.0 || figures.interruptions > 0)
}

/// "GPU-hours", or the like for another resource.
pub fn hour_unit(hours: &ResourceHours) -> String {
    match hours.resource.as_str() {
        "gpus" | "gpu" => "GPU-hours".into(),
        "cpus" | "cpu" => "CPU-hours".into(),
        "mem" => "MB-hours".into(),
        other => format!("{} hours", shortened(other)),
    }
}

/// Hours, to at least three digits of the greatest total.
pub fn rounded_hours(hours: f64, scenarios: &[Scenario<'_>]) -> String {
    let scale = match scenarios.iter().map(|s| s.run.figures().hours.total).fold(0.0, f64::max) {
        1000.0.. => 1.0,
        10.0.. => 10.0,
        _ => 1000.0,
    };
    grouped((hours * scale).round() / scale)
}

/// What became of the cluster's time in each run, with the evictions and the racks spanned.
pub fn hours_table(scenarios: &[Scenario<'_>]) -> Table {
    let has_racks = scenarios.iter().any(|scenario| scenario.run.figures().racks.is_some());
    let row = |Scenario { label, run, .. }: &Scenario<'_>| {
        let figures = run.figures();
        let parts = hour_parts(&figures.hours, scenarios).into_iter();
        let hours = parts.map(|(_, h)| rounded_hours(h, scenarios));
        let racks = figures.racks.as_ref().and_then(|racks| racks.mean_spanned);
        let racks = racks.map_or("-".into(), |mean| format!("{mean:.2}"));
        let counts = [figures.evictions]
            .into_iter()
            .chain(has_outages(scenarios).then_some(figures.interruptions));
        let counts = counts.map(|count| grouped(count as f64)).chain(has_racks.then_some(racks));
        [label.clone()].into_iter().chain(hours).chain(counts).collect()
    };
    let hours = &scenarios[0].run.figures().hours;
    let names = hour_parts(hours, scenarios).into_iter().map(|(name, _)| name).chain(["evictions"]);
    let names = names.chain(has_outages(scenarios).then_some("interruptions"));
    let names = names.chain(has_racks.then_some("racks spanned")).map(String::from);
    let header = [hour_unit(hours)].into_iter().chain(names).collect();
    Table { header, rows: scenarios.iter().map(row).collect() }
}

/// The trace's notes, and then the runs', each once and with the runs that it is about.
pub fn notes(trace: &Trace, scenarios: &[Scenario<'_>]) -> Vec<String> {
    let mut of_runs: Vec<(&String, Vec<&str>)> = Vec::new();
    for Scenario { label, run, .. } in scenarios {
        for note in run.notes() {
            match of_runs.iter_mut().find(|(known, _)| *known == note) {
                Some((_, labels)) => labels.push(label),
                None => of_runs.push((note, vec![label])),
            }
        }
    }
    let of_runs = of_runs.into_iter().map(|(note, labels)| {
        let (is_of_all, labels) = (labels.len() == scenarios.len(), labels.join(", "));
        match is_of_all || note.starts_with(&format!("{labels} ")) {
            true => note.clone(),
            false => format!("{labels}: {note}"),
        }
    });
    trace.notes().iter().cloned().chain(of_runs).chain(agreement(trace, scenarios)).collect()
}

/// Says why orderings give the same figures, where they must.
fn agreement(trace: &Trace, scenarios: &[Scenario<'_>]) -> Option<String> {
    let by_usage = [Ordering::Drf, Ordering::Fair, Ordering::SizeBasedFair];
    let is_run = |ordering| scenarios.iter().any(|s| s.run.figures().ordering == ordering);
    let are_compared = by_usage.into_iter().filter(|&ordering| is_run(ordering)).count() > 1;
    let mut users = HashMap::with_capacity(trace.tenants().len());
    let mut jobs = scenarios.first().filter(|_| are_compared)?.run.jobs();
    jobs.all(|job| *users.entry(job.role).or_insert(job.user) == job.user).then(|| {
        let note = "drf, fair and size_based_fair order the users within a role, \
                    so with one user in each role they agree.";
        note.into()
    })
}

/// How the columns of each file were read: a line for each that was, and one for the rest.
pub fn columns(trace: &Trace) -> Vec<String> {
    let mut lines = Vec::new();
    let heading = |column: &Column| {
        column.heading.chars().take(60).flat_map(char::escape_debug).collect::<String>()
    };
    for file in trace.columns().chunk_by(|a, b| a.input == b.input) {
        lines.push(format!("Columns of {}:", file[0].input));
        let read = file.iter().filter_map(|c| Some((heading(c), c.meaning.as_ref()?)));
        lines.extend(read.map(|(heading, meaning)| format!("  {heading}: {meaning}")));
        let ignored: Vec<_> = file.iter().filter(|c| c.meaning.is_none()).map(heading).collect();
        if !ignored.is_empty() {
            lines.push(format!("  ignored: {}", ignored.join(", ")));
        }
    }
    lines
}

pub fn text(setting: &str, tables: &[Table], notes: &[String]) -> String {
    let mut text = format!("{setting}\n");
    text.extend(tables.iter().map(|table| format!("\n{table}")));
    text += if notes.is_empty() { "" } else { "\n" };
    text.extend(notes.iter().map(|note| format!("{note}\n")));
    text
}

pub fn json(scenarios: &[Scenario<'_>]) -> Value {
    let entry = |scenario: &Scenario<'_>| {
        let mut entry = json!(scenario.run.figures());
        if let Some(policy) = &scenario.policy {
            entry["policy"] = policy.as_str().into();
        }
        entry
    };
    scenarios.iter().map(entry).collect()
}
