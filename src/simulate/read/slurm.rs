//! What is particular to the output of Slurm's `sacct`.

use super::amount::{Kind, Measure, Scope};
use crate::Quantity;
use crate::simulate::wording::quoted;

/// Whether these headings, in lower case, are `sacct`'s.
pub fn is_header(names: &[&str]) -> bool {
    let own = [
        "jobidraw",
        "elapsedraw",
        "alloctres",
        "reqtres",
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
    let has_times = has(&"submit") && !["duration", "run_time", "runtime"].iter().any(has);
    own.iter().any(has) || has_times && ["jobid", "ncpus", "nnodes"].iter().any(has)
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
    match text.strip_suffix('K') {
        Some(count) => count.parse().ok().map(|count: f64| (count * 1024.0).round()),
        None => text.parse().ok(),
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

/// What a list such as `cpu=8,mem=4G,gres/gpu:a100=2,node=1` has of one resource.
pub fn in_tres(list: &str, measure: &Measure) -> Result<Quantity, String> {
    let wanted = match measure.kind {
        Kind::Cpus => "cpu",
        Kind::Memory => "mem",
        Kind::Gpus => "gpu",
        Kind::Disk | Kind::Other => &measure.resource,
    };
    let mut typed: u64 = 0;
    for item in list.split(',').map(str::trim).filter(|item| !item.is_empty()) {
        let fault = || format!("{} is not NAME=AMOUNT", quoted(item));
        let (name, text) = item.split_once('=').ok_or_else(fault)?;
        if name.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(format!("{} has a number for a name; export with sacct", quoted(item)));
        }
        let name = name.strip_prefix("gres/").unwrap_or(name);
        // Where both are listed, the amount without a type includes those with one.
        match name.split_once(':') {
            None if name.eq_ignore_ascii_case(wanted) => return Ok(amount(measure, text)?.0),
            Some((name, _)) if name.eq_ignore_ascii_case(wanted) => {
                typed = typed.saturating_add(amount(measure, text)?.0.thousandths());
            }
            _ => {}
        }
    }
    Ok(Quantity::from_thousandths(typed))
}

/// The number of nodes in a list of trackable resources.
pub fn nodes_in_tres(list: &str) -> Option<&str> {
    list.split(',').find_map(|item| item.trim().strip_prefix("node="))
}

/// The GPU models that a list of trackable resources names.
pub fn models_in_tres(list: &str) -> impl Iterator<Item = &str> {
    list.split(',')
        .filter_map(|item| Some(item.trim().strip_prefix("gres/gpu:")?.split_once('=')?.0))
}

/// The GPUs of a list of generic resources such as `gpu:v100:2`, and the models that it names.
pub fn in_gres(list: &str) -> (Quantity, Vec<&str>) {
    let (mut gpus, mut models) = (0_u32, Vec::new());
    for item in list.split(',') {
        let item = item.split('(').next().unwrap_or_default().trim();
        // Some versions print the plugin's number for `gpu`, or start with the amount's scope.
        let is_gpu = |part: &&str| ["gpu", "gres/gpu", "7696487"].contains(part);
        let mut parts = item.split([':', '=']).skip_while(|part| !is_gpu(part));
        if parts.next().is_some() {
            let mut parts: Vec<_> = parts.collect();
            let count = parts.last().and_then(|last| last.parse().ok());
            parts.truncate(parts.len() - usize::from(count.is_some()));
            gpus = gpus.saturating_add(count.unwrap_or(1));
            models.extend(parts);
        }
    }
    (gpus.into(), models)
}
