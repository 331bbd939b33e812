//! The comparison of runs, as a table and as JSON.

use std::collections::HashMap;

use fairshard::Ordering;
use fairshard::simulate::{Column, Trace};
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
    let mut holds: Vec<_> = scenarios.iter().map(|scenario| scenario.run.hold_after()).collect();
    holds.dedup();
    let holds = match holds[..] {
        [None] => "no holds".into(),
        [Some(wait)] => format!("holds after {}", timespan(wait.as_secs_f64())),
        _ => "holds as each policy sets them".into(),
    };
    let (jobs, tenants) =
        (counted(trace.job_count(), "job"), counted(trace.tenants().len(), "tenant"));
    format!("{jobs} of {tenants} on {machine}, with {holds}.")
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
    let has_one_policy = scenarios.iter().all(|scenario| scenario.policy == scenarios[0].policy);
    let first = if has_one_policy { "ordering" } else { "policy" };
    let used = format!("{} used", shortened(&trace.capacities()[0].name));
    let header = [first, &used, "mean wait", "median", "p95", "slowdown", "worst served"];
    let header = header.into_iter().chain(["skipped", "never placed"]).map(String::from).collect();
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

pub fn text(setting: &str, table: &Table, notes: &[String]) -> String {
    let rows = || std::iter::once(&table.header).chain(&table.rows);
    let width = |column: usize| rows().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let mut text = format!("{setting}\n\n");
    for row in rows() {
        text += &format!("{:1$}", row[0], width(0));
        text.extend((1..row.len()).map(|column| format!("  {:>1$}", row[column], width(column))));
        text.push('\n');
    }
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
