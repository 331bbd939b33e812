//! The CSV with a row for each job in each run.

use std::path::Path;

use fairshard::simulate::Trace;

use super::Scenario;

#[rustfmt::skip]
const HEADER: [&str; 18] = [
    "policy", "ordering", "line", "id", "tenant", "user", "submit_seconds", "start_seconds",
    "end_seconds", "wait_seconds", "duration_seconds", "never_placed", "nodes", "tasks",
    "racks", "evictions", "lost_seconds", "interruptions",
];

pub fn save(path: &Path, trace: &Trace, scenarios: &[Scenario<'_>]) -> csv::Result<()> {
    let mut file = csv::Writer::from_path(path)?;
    let mut resources: Vec<&str> = trace.capacities().iter().map(|c| c.name.as_str()).collect();
    resources.sort_unstable();
    let amounts = resources.iter().map(|name| text(&format!("{name}_per_task")));
    file.write_record(HEADER.map(String::from).into_iter().chain(amounts))?;
    let number = |value: Option<f64>| value.map(|value| value.to_string()).unwrap_or_default();
    for Scenario { policy, run, .. } in scenarios {
        for job in run.jobs() {
            let cells: [String; HEADER.len()] = [
                text(policy.as_deref().unwrap_or_default()),
                run.figures().ordering.to_string(),
                job.line.to_string(),
                text(job.id.unwrap_or_default()),
                text(job.tenant),
                text(job.user.unwrap_or_default()),
                job.submit_seconds.to_string(),
                number(job.start_seconds),
                number(job.end_seconds),
                number(job.wait_seconds),
                job.duration_seconds.to_string(),
                job.never_placed.unwrap_or_default().into(),
                job.nodes.to_string(),
                job.tasks.to_string(),
                job.racks.map(|racks| racks.to_string()).unwrap_or_default(),
                job.evictions.to_string(),
                job.lost_seconds.to_string(),
                job.interruptions.to_string(),
            ];
            let amounts = resources.iter().map(|name| job.resources.quantity(name).to_string());
            file.write_record(cells.into_iter().chain(amounts))?;
        }
    }
    Ok(file.flush()?)
}

/// A user's text, with an apostrophe wherever a spreadsheet could see a formula start. That is also
/// after a semicolon or a tab, where a spreadsheet with other settings starts a new cell.
fn text(text: &str) -> String {
    let (mut safe, mut may_start_cell) = (String::new(), true);
    for c in text.chars() {
        if may_start_cell && "=+-@".contains(c) {
            safe.push('\'');
        }
        safe.push(c);
        may_start_cell = ";\t\n\r".contains(c) || may_start_cell && (c.is_whitespace() || c == '"');
    }
    safe
}
