//! What is particular to the output of Slurm's `sacct`.

mod attempts;
mod components;
mod lists;
mod parsable;

pub use attempts::{Attempt, Attempts};
pub use components::join_components;
pub use lists::{List, Lists, is_slice, lists_slices};
pub use parsable::Parsable;

use super::amount::{Kind, Measure, Scope};
use crate::{Quantity, units};

/// Whether these headings, in lower case, are `sacct`'s.
pub fn is_header(names: &[&str]) -> bool {
    let own = [
        "jobidraw",
        "elapsedraw",
        "alloctres",
        "alloc_tres",
        "reqtres",
        "req_tres",
        "allocgres",
        "reqgres",
        "alloccpus",
        "reqcpus",
        "reqmem",
        "allocnodes",
        "timelimitraw",
    ];
    let has = |name: &&str| names.contains(name);
    // Other tables have these names too, but not beside Slurm's names for times.
    let has_times = ["submit", "eligible"].iter().any(has)
        && !["duration", "run_time", "runtime"].iter().any(has);
    own.iter().any(has) || has_times && ["jobid", "ncpus", "nnodes"].iter().any(has)
}

/// Aligned output cuts a heading to the width of its column, as in `TimelimitR`. This gives back
/// the whole of one that is read.
pub fn uncut(heading: &str, width: usize) -> &str {
    // Where one name starts another, the cells of both are read alike.
    let names = "Account AllocCPUS AllocGRES AllocNodes AllocTRES Elapsed ElapsedRaw Eligible JobID \
                 JobIDRaw NNodes ReqCPUS ReqGRES ReqMem ReqNodes ReqTRES Timelimit TimelimitRaw";
    let start = heading.trim_end_matches('+');
    let mut longer = names.split(' ').filter(|name| name.starts_with(start));
    match longer.next() {
        Some(first)
            if heading.len() == width
                && start.len() > 3
                && longer.all(|name| name.starts_with(first)) =>
        {
            first
        }
        _ => heading,
    }
}

/// Whether a job in this state had started, and not ended, when it was exported.
pub fn is_live(state: &str) -> bool {
    ["running", "suspended"].iter().any(|live| state.eq_ignore_ascii_case(live))
}

/// Whether the heading looks like a resource, and is a time that was used.
pub fn is_usage(name: &str) -> bool {
    name == "totalcpu"
}

/// Whether the id is that of a step, such as `12.batch` or `12_3.0`.
pub fn is_step(id: &str) -> bool {
    id.contains('.')
}

/// Reads a count, which `sacct` shortens to `2K` for 2,048.
pub fn count(text: &str) -> Option<f64> {
    match units::split(text)? {
        (count, "") => Some(count),
        (count, unit @ "K") => Some((count * units::binary(unit)?).round()),
        _ => None,
    }
}

/// Reads a column such as `NCPUS` or `ReqMem`. Before Slurm 21.08, memory ends in `n` if it is for
/// each node and in `c` if it is for each cpu. Since then it is the job's total.
pub fn amount(measure: &Measure, text: &str) -> Result<(Quantity, Scope), String> {
    if measure.kind != Kind::Memory {
        let counted = count(text).and_then(|count| measure.quantity(count));
        return Ok((counted.map_or_else(|| measure.parse(text), Ok)?, measure.scope));
    }
    let marks = [('n', Scope::Task), ('c', Scope::Cpu), ('?', Scope::Job)];
    let marked =
        marks.into_iter().find_map(|(mark, scope)| Some((text.strip_suffix(mark)?, scope)));
    let (text, scope) = marked.unwrap_or((text, measure.scope));
    Ok((measure.parse(text)?, scope))
}
