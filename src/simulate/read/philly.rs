//! `cluster_job_log`, the JSON file of Microsoft's Philly trace, as a table.

use std::time::Duration;

use csv::StringRecord;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::field::is_missing;
use super::sheet::Sheet;
use super::time::{TimeUnit, Timeline};
use crate::simulate::{Error, Input};

const HEADER: [&str; 7] = ["jobid", "user", "vc", "submitted_time", "duration", "nodes", "gpus"];

#[derive(Deserialize)]
#[serde(expecting = "a job of Philly's cluster_job_log")]
struct Entry {
    jobid: String,
    user: String,
    vc: String,
    submitted_time: String,
    attempts: Vec<Attempt>,
}

#[derive(Deserialize)]
struct Attempt {
    start_time: Option<String>,
    end_time: Option<String>,
    detail: Vec<Server>,
}

#[derive(Deserialize)]
struct Server {
    gpus: Vec<IgnoredAny>,
}

pub fn sheet<'a>(input: &'a Input, date_format: Option<&str>) -> Result<Sheet<'a>, Error> {
    let entries: Vec<&RawValue> = serde_json::from_str(&input.text).map_err(|error| {
        input.fault(format!("jobs in JSON must be Philly's cluster_job_log, a list: {error}"))
    })?;
    let (mut timeline, mut rows) = (Timeline::new(date_format), Vec::new());
    let (mut line, mut counted) = (1, 0);
    for entry in entries {
        let start = entry.get().as_ptr().addr() - input.text.as_ptr().addr();
        line += input.text[counted..start].matches('\n').count();
        counted = start;
        let entry =
            serde_json::from_str(entry.get()).map_err(|error| format!("{error} of the job"));
        let row = entry.and_then(|entry| row(entry, &mut timeline));
        rows.push((line, row.map_err(|cause| input.fault_at(line, cause))?));
    }
    Ok(Sheet::made(input, &HEADER, rows))
}

/// A job runs for as long as all its recorded attempts did, on the servers of the last.
fn row(entry: Entry, timeline: &mut Timeline<'_>) -> Result<StringRecord, String> {
    let (mut ran, mut servers) = (None::<Duration>, &[][..]);
    for Attempt { start_time, end_time, detail } in &entry.attempts {
        let [start, end] = [start_time, end_time].map(|t| t.as_deref().filter(|t| !is_missing(t)));
        let Some((start, end)) = start.zip(end) else { continue };
        let start = timeline.moment(start, TimeUnit::Seconds)?;
        let length = timeline.moment(end, TimeUnit::Seconds)?.saturating_sub(start);
        (ran, servers) = (Some(ran.unwrap_or_default() + length), detail);
    }
    let duration = ran.map(|ran| ran.as_secs_f64().to_string()).unwrap_or_default();
    let gpus: usize = servers.iter().map(|server| server.gpus.len()).sum();
    let [nodes, gpus] = [servers.len(), gpus].map(|count| count.to_string());
    let Entry { jobid, user, vc, submitted_time, .. } = entry;
    Ok([jobid, user, vc, submitted_time, duration, nodes, gpus].into_iter().collect())
}
