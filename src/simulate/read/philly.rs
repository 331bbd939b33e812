//! `cluster_job_log`, the JSON file of Microsoft's Philly trace, as a table.

use std::time::Duration;

use csv::StringRecord;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::dates::Timeline;
use super::draft::Draft;
use super::field::is_missing;
use super::sheet::Sheet;
use super::time::TimeUnit;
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

pub fn sheet<'a>(
    input: &'a Input,
    date_format: Option<&str>,
    draft: &mut Draft,
) -> Result<Sheet<'a>, Error> {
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
        let row = entry.and_then(|entry| row(entry, &mut timeline, draft));
        rows.push((line, row.map_err(|cause| input.fault_at(line, cause))?));
    }
    Ok(Sheet::made(input, &HEADER, rows))
}

/// A job runs for as long as all its recorded attempts did, on the servers of the last.
fn row(
    entry: Entry,
    timeline: &mut Timeline<'_>,
    draft: &mut Draft,
) -> Result<StringRecord, String> {
    let (mut ran, mut servers) = (None::<Duration>, &[][..]);
    let (mut is_unfinished, mut is_reversed) = (false, false);
    for Attempt { start_time, end_time, detail } in &entry.attempts {
        let [start, end] = [start_time, end_time].map(|t| t.as_deref().filter(|t| !is_missing(t)));
        is_unfinished |= start.is_some() && end.is_none();
        let Some((start, end)) = start.zip(end) else { continue };
        let start = timeline.moment(start, TimeUnit::Seconds)?;
        let length = timeline.moment(end, TimeUnit::Seconds)?.checked_sub(start);
        is_reversed |= length.is_none();
        (ran, servers) = (Some(ran.unwrap_or_default() + length.unwrap_or_default()), detail);
    }
    // A job with no whole attempt is skipped, and counted for that.
    if is_unfinished && ran.is_some() {
        draft.remark("had an attempt that has not ended; only those that have are taken");
    }
    if is_reversed {
        draft.remark("had an attempt that ends before it starts, which counts as 0 seconds");
    }
    let duration = ran.map(|ran| ran.as_secs_f64().to_string()).unwrap_or_default();
    let gpus: usize = servers.iter().map(|server| server.gpus.len()).sum();
    let [nodes, gpus] = [servers.len(), gpus].map(|count| count.to_string());
    let Entry { jobid, user, vc, submitted_time, .. } = entry;
    Ok([jobid, user, vc, submitted_time, duration, nodes, gpus].into_iter().collect())
}
