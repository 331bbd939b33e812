//! The Standard Workload Format of the Parallel Workloads Archive.

use std::collections::HashMap;

use super::draft::{Draft, MB_PER_PROCESSOR};
use super::time::duration;
use crate::simulate::cluster::{Cluster, NodeGroup};
use crate::simulate::trace::Job;
use crate::simulate::wording::quoted;
use crate::simulate::{Error, Input, Trace};
use crate::{Quantity, Resource, Resources};

const FIELDS: usize = 18;

type Fault = Box<dyn std::error::Error>;

/// The fields that we use. A negative number means unknown.
struct Record {
    line: usize,
    id: f64,
    submit: f64,
    run_time: f64,
    time_limit: f64,
    processors: f64,
    kilobytes_each: f64,
    status: Status,
    user: f64,
    group: f64,
}

#[derive(Clone, Copy, PartialEq)]
enum Status {
    /// The line stands for a whole job.
    Ran,
    /// The line is one stretch of a job that was preempted.
    Part,
    /// The job was cancelled before it was given processors.
    Withdrawn,
}

pub fn read(input: &Input, processors: Option<u32>) -> Result<Trace, Error> {
    let processors = match processors {
        Some(0) => return Err(input.fault("a machine needs at least 1 processor")),
        Some(processors) => processors,
        None => machine_size(input)?,
    };
    let mut records = Vec::new();
    for (line, text) in input.lines() {
        let text = text.split(';').next().unwrap_or_default().trim();
        if !text.is_empty() {
            records.push(Record::parse(line, text).map_err(|error| input.fault_at(line, error))?);
        }
    }
    let mut machine =
        Machine { processors: processors.into(), most_memory: 0, draft: Draft::default() };
    machine.draft.is_one_machine = true;
    for record in join_parts(records) {
        machine.add(&record).map_err(|error| input.fault_at(record.line, error))?;
    }
    // The format says nothing reliable of the machine's memory, so there is always enough.
    let resources =
        shape(machine.processors, machine.most_memory).map_err(|error| input.fault(error))?;
    let groups = vec![NodeGroup { count: 1, resources, ..NodeGroup::default() }];
    machine.draft.finish(input, Cluster { groups, gpus: None }, &["cpus"])
}

/// Leaves one record for a job that was preempted: its summary if the log has one, and otherwise
/// its first part with the run time of all.
fn join_parts(records: Vec<Record>) -> Vec<Record> {
    let (parts, mut jobs): (Vec<_>, Vec<_>) =
        records.into_iter().partition(|record| record.status == Status::Part);
    if parts.is_empty() {
        return jobs;
    }
    let mut by_id: HashMap<_, _> = (0..jobs.len()).map(|at| (jobs[at].id.to_bits(), at)).collect();
    for part in parts {
        let at = *by_id.entry(part.id.to_bits()).or_insert(jobs.len());
        match jobs.get_mut(at) {
            None => jobs.push(part),
            Some(first) if first.status == Status::Part && part.run_time >= 0.0 => {
                first.run_time = first.run_time.max(0.0) + part.run_time;
            }
            Some(_) => {}
        }
    }
    jobs.sort_by_key(|job| job.line);
    jobs
}

fn machine_size(input: &Input) -> Result<u32, Error> {
    let header = |wanted: &str| {
        input.lines().find_map(|(_, text)| {
            let (key, value) = text.trim_start().strip_prefix(';')?.split_once(':')?;
            let value = key.trim().eq_ignore_ascii_case(wanted).then_some(value)?;
            value.split_whitespace().next()?.parse().ok().filter(|&size| size > 0)
        })
    };
    header("MaxProcs").or_else(|| header("MaxNodes")).ok_or_else(|| {
        input.fault(
            "no \"; MaxProcs: N\" line gives the machine's size; \
             give --processors N, or --nodes NODES.csv if this is a table of jobs",
        )
    })
}

impl Record {
    fn parse(line: usize, text: &str) -> Result<Self, Fault> {
        let count = text.split_whitespace().count();
        if count != FIELDS {
            let rule =
                "in Standard Workload Format a job is 18 numbers, and a comment starts with \";\"";
            return Err(format!("expected {FIELDS} fields and found {count}; {rule}").into());
        }
        // Numbered from 1, as in the format's definition.
        let mut field = [0.0; FIELDS + 1];
        for (number, word) in (1..).zip(text.split_whitespace()) {
            let value = word.parse().ok().filter(|value: &f64| value.is_finite());
            field[number] =
                value.ok_or_else(|| format!("field {number}: {} is not a number", quoted(word)))?;
        }
        let either =
            |first: usize, second: usize| field[if field[first] > 0.0 { first } else { second }];
        let status = match field[11] {
            2.0 | 3.0 | 4.0 => Status::Part,
            5.0 if field[5] <= 0.0 && field[4] <= 0.0 => Status::Withdrawn,
            _ => Status::Ran,
        };
        Ok(Self {
            line,
            id: field[1],
            status,
            time_limit: field[9],
            submit: field[2],
            run_time: field[4],
            processors: either(5, 8),
            kilobytes_each: either(10, 7),
            user: field[12],
            group: field[13],
        })
    }
}

struct Machine {
    processors: u64,
    /// The most that a job has for one processor, in thousandths of a MB.
    most_memory: u64,
    draft: Draft,
}

impl Machine {
    fn add(&mut self, record: &Record) -> Result<(), Fault> {
        let obstacles = [
            (record.processors <= 0.0, "unknown size"),
            (record.run_time < 0.0, "unknown run time"),
            (record.submit < 0.0, "unknown submit time"),
            (record.processors > self.processors as f64, "larger than the machine"),
            (record.status == Status::Withdrawn, "cancelled before it started"),
        ];
        if let Some((_, cause)) = obstacles.into_iter().find(|&(applies, _)| applies) {
            self.draft.skip(cause);
            return Ok(());
        }
        if record.processors.fract() != 0.0 {
            return Err(
                format!("{:?} is not a whole number of processors", record.processors).into()
            );
        }
        let megabytes = match record.kilobytes_each {
            ..=0.0 => MB_PER_PROCESSOR.into(),
            kilobytes => kilobytes / 1024.0,
        };
        let ceiling = Quantity::MAX_SCALAR.thousandths() / self.processors;
        let memory = ((megabytes * 1000.0).ceil() as u64).min(ceiling);
        self.most_memory = self.most_memory.max(memory);

        let user = name("user", record.user);
        let job = Job {
            line: record.line,
            name: record.id.to_string().into(),
            submit: duration(record.submit).map_err(|error| format!("submit time: {error}"))?,
            duration: duration(record.run_time).map_err(|error| format!("run time: {error}"))?,
            user: self.draft.user(&name("group", record.group), &user, &user)?,
            tasks: record.processors as u64,
            shape: shape(1, memory)?,
            time_limit: duration(record.time_limit).ok().filter(|limit| !limit.is_zero()),
            ..Job::default()
        };
        self.draft.jobs.push(job);
        Ok(())
    }
}

fn name(kind: &str, number: f64) -> String {
    if number < 0.0 { format!("unknown-{kind}") } else { format!("{kind}{number}") }
}

fn shape(processors: u64, memory_each: u64) -> crate::Result<Resources> {
    let scalar = |name, each| Resource::scalar(name, Quantity::from_thousandths(processors * each));
    Resources::new([scalar("cpus", 1000)?, scalar("mem", memory_each)?])
}
