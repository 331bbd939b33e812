//! Knows the exports that are not read, so that the message can say what to give instead.

use regex::Regex;

use crate::simulate::{Error, Input};

/// Every format shows within so many bytes.
const START_BYTES: usize = 1 << 16;

const SACCT: &str = "export with `sacct -a -D -P -S DATE -o \
    JobID,User,Account,Submit,Eligible,Start,Elapsed,State,Timelimit,ReqTRES,AllocTRES`";
const TABLE: &str = "make a CSV with the columns submit, duration, user, cpus and gpus, \
    or a trace in Standard Workload Format";
const KUBECTL: &str = "give what `kubectl get nodes -o json` prints";
const NODE_TABLE: &str = "make a CSV with the columns count, cpus, mem and gpus, or give --cluster";

struct Format {
    pattern: &'static str,
    name: &'static str,
    remedy: &'static str,
}

const fn format(pattern: &'static str, name: &'static str, remedy: &'static str) -> Format {
    Format { pattern, name, remedy }
}

#[rustfmt::skip]
const JOBS: [Format; 12] = [
    format(r#"\A\s*\{(?s:.*)"pbs_version"|(?m)^Job Id: "#, "the output of PBS's qstat", TABLE),
    format(r#"\A\s*\{(?s:.*)"jobs"\s*:"#, "Slurm's JSON", SACCT),
    format(r"(?m)^jobs:\s*$", "Slurm's YAML", SACCT),
    format(r"(?m)^JobId=\d", "the output of scontrol, or Slurm's completion log", SACCT),
    format(r"\A\s*\d[\w+.]*\|.*\d-\d\dT\d\d:", "sacct's output without its header", SACCT),
    format(r"\A\s*JOBID +PARTITION ", "the output of squeue", SACCT),
    format(r"(?m)^\d\d/\d\d/\d{4} [\d:.]+;[A-Za-z];", "an accounting log of PBS or Torque", TABLE),
    format(r#"(?m)^"JOB_[A-Z_0-9]+" "\d"#, "an accounting or event log of LSF", TABLE),
    format(r#"(?m)^Job <\d|^JOBID +USER +STAT |"COMMAND"\s*:\s*"bjobs""#, "the output of LSF's bjobs, bhist or bacct", TABLE),
    format(r"(?m)^(?:[^:|,\n]*:){5}\d+:(?:[^:\n]*:){2}(?:\d+:){3}", "an accounting file of Grid Engine", TABLE),
    format(r#"(?m)^={20,}\nqname |\A\s*\{"job_number""#, "the accounting of Grid Engine", TABLE),
    format(r#""apiVersion"\s*:|(?m)^apiVersion:"#, "a list of Kubernetes objects", TABLE),
];

#[rustfmt::skip]
const NODES: [Format; 4] = [
    format(r"\A\s*NAME +STATUS +ROLES ", "kubectl's short table, without resources", KUBECTL),
    format(r"\A\s*Name: .*\nRoles: ", "the output of kubectl describe", KUBECTL),
    format(r"(?m)^NodeName=", "Slurm's description of its nodes", NODE_TABLE),
    format(r"(?m)^(?:PARTITION +AVAIL|NODELIST +NODES) ", "the output of sinfo", NODE_TABLE),
];

pub fn of_jobs(input: &Input) -> Option<Error> {
    recognise(input, &JOBS)
}

pub fn of_nodes(input: &Input) -> Option<Error> {
    recognise(input, &NODES)
}

fn recognise(input: &Input, formats: &[Format]) -> Option<Error> {
    let start = &input.text[..input.text.floor_char_boundary(START_BYTES)];
    let Format { name, remedy, .. } = formats
        .iter()
        .find(|format| Regex::new(format.pattern).expect("the pattern is valid").is_match(start))?;
    Some(input.fault(format!("this looks like {name}, which is not read; {remedy}")))
}
