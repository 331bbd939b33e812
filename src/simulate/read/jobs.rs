//! A table of jobs, with the nodes that they run on.

use std::collections::BTreeSet;
use std::ops::Range;

use super::amount::{Kind, Measure};
use super::dates;
use super::draft::{Draft, MB_PER_PROCESSOR};
use super::field::{Field, is_missing};
use super::job_row::RowReader;
use super::layout::{self, Format, Layout};
use super::nodes::{NodeList, Nodes, refuse_sum};
use super::sheet::{Sheet, key};
use super::{TableOptions, philly, slurm};
use crate::simulate::cluster::{Closed, Cluster};
use crate::simulate::wording::{list, quoted};
use crate::simulate::{Error, Input, Trace};
use crate::{Limits, Quantity, Resource, Resources};

pub fn read(jobs: &Input, nodes_input: &Input, options: &TableOptions) -> Result<Trace, Error> {
    let mut draft = Draft::default();
    let (sheet, format) = open(jobs, options, &mut draft)?;
    let node_list = NodeList::open(nodes_input, &options.node_columns, &sheet)?;
    let mut layout = Layout::new(&sheet, format, &node_list)?;
    let mut wanted: Vec<Measure> = Vec::new();
    for column in &layout.resources {
        if wanted.iter().all(|measure| measure.resource != column.measure.resource) {
            wanted.push(column.measure.clone());
        }
    }
    let Nodes { groups, resources, columns, notes: on_nodes } =
        node_list.read(&Vec::from_iter(&wanted))?;
    let gpus = wanted.iter().find(|measure| measure.counts_gpus()).map(|m| m.resource.clone());
    let mut cluster = Cluster { groups, gpus };
    if cluster.open_groups().next().is_none() {
        return Err(nodes_input.fault("every node is cordoned or not ready"));
    }

    if cluster.groups.iter().all(|group| group.model.is_none()) {
        layout.forget(Field::Models);
    }
    let date_format =
        options.date_format.as_deref().or_else(|| compact_dates(&sheet, &layout, &mut draft));
    read_rows(
        jobs,
        &sheet,
        RowReader::new(&layout, &cluster, &resources, date_format),
        &mut draft,
    )?;
    round_up_to_devices(&mut draft, &cluster).map_err(|error| jobs.fault(error))?;
    let meanings = layout.meanings(&sheet, date_format.is_some());
    draft.columns = [sheet.account(&meanings), columns].concat();
    draft
        .notes
        .extend([layout.notes(&sheet, &meanings), on_nodes, notes(&draft, &cluster)].concat());

    check_day_numbers(&sheet, &layout, &mut draft)?;

    let is_asked = |name: &str| draft.jobs.iter().any(|job| job.size(name) > 0.0);
    let has_memory = match format {
        Format::Own => wanted.iter().any(|measure| measure.resource == "mem"),
        _ => is_asked("mem"),
    };
    let mut scarce: Vec<&str> = resources.iter().map(String::as_str).collect();
    if !has_memory && is_asked("cpus") {
        scarce.retain(|&name| name != "mem");
        let of_nodes = cluster.groups.iter_mut().map(|group| &mut group.resources);
        for resources in of_nodes.chain(draft.jobs.iter_mut().map(|job| &mut job.shape)) {
            *resources = with_memory_for_cpus(resources).map_err(|error| jobs.fault(error))?;
        }
    }
    if format == Format::Slurm {
        slurm::join_components(&mut draft).map_err(|error| jobs.fault(error))?;
    }
    draft.finish(jobs, cluster, &scarce)
}

fn open<'a>(
    jobs: &'a Input,
    options: &'a TableOptions,
    draft: &mut Draft,
) -> Result<(Sheet<'a>, Format), Error> {
    let mut sheet = match jobs.is_json() {
        true => philly::sheet(jobs, options.date_format.as_deref(), draft)?,
        false => Sheet::find(jobs, &options.job_columns, layout::is_known)?.ok_or_else(|| {
            jobs.fault("there is no header line with columns such as \"submit\" and \"duration\"")
        })?,
    };
    let format = Format::of(&sheet);
    sheet.map(&options.job_columns)?;
    sheet.assume(&options.assumed);
    Ok((sheet, format))
}

/// A job may be named `total`, so only a last row or a bad one is taken for a sum.
fn read_rows(
    jobs: &Input,
    sheet: &Sheet<'_>,
    mut reader: RowReader<'_>,
    draft: &mut Draft,
) -> Result<(), Error> {
    let mut last_row = Ok(());
    sheet.read(|row| {
        let label = refuse_sum(row.cell(0));
        last_row = label.as_ref().copied().map_err(|cause| jobs.fault_at(row.line, cause));
        reader.read(row, draft).or_else(|cause| label.and(Err(cause)))
    })?;
    reader.finish(draft);
    last_row
}

/// The column of submit times, unless its heading says what a number in it counts.
fn submit_without_unit(sheet: &Sheet<'_>, layout: &Layout) -> Option<usize> {
    let column = layout.field(Field::Submit)?.column;
    let found = Field::of_key(&key(&sheet.headings[column].name))?;
    found.unit.is_none().then_some(column)
}

/// The format of the submit times, if every one is a date such as `20240301`. Those would pass for
/// seconds, of which hardly any are such dates.
fn compact_dates(sheet: &Sheet<'_>, layout: &Layout, draft: &mut Draft) -> Option<&'static str> {
    let column = submit_without_unit(sheet, layout)?;
    let format = dates::COMPACT.into_iter().find(|format| {
        !sheet.any(column, |text| !is_missing(text) && !dates::is_compact(text, format))
            && sheet.any(column, |text| !is_missing(text))
    })?;
    draft.notes.push(format!(
        "Column {} is read as dates of the form {format}; if it holds seconds, map it with \
         --column to submit_seconds.",
        quoted(&sheet.headings[column].written)
    ));
    Some(format)
}

/// A spreadsheet saves a date as its number of days since 1900, which would pass for seconds.
fn check_day_numbers(sheet: &Sheet<'_>, layout: &Layout, draft: &mut Draft) -> Result<(), Error> {
    const FROM_2000_TO_2050: Range<u64> = 36_526..54_789;
    let Some(column) = submit_without_unit(sheet, layout) else { return Ok(()) };
    let heading = &sheet.headings[column];
    let times = || draft.jobs.iter().map(|job| job.submit);
    if times().len() == 0 || !times().all(|at| FROM_2000_TO_2050.contains(&at.as_secs())) {
        return Ok(());
    }
    let doubt = format!(
        "column {} may hold a spreadsheet's day numbers; \
         map it with --column to submit_days or to submit_seconds",
        quoted(&heading.written)
    );
    if layout.format != Format::Own && times().any(|at| at.subsec_nanos() > 0) {
        return Err(sheet.header_fault(doubt));
    }
    draft.notes.push(format!("It is read as seconds, but {doubt}."));
    Ok(())
}

/// A task gets whole devices or a part of one, so an ask such as 1.5 takes two.
fn round_up_to_devices(draft: &mut Draft, cluster: &Cluster) -> crate::Result<()> {
    let Some(name) = cluster.gpus.as_deref().filter(|_| cluster.can_name_gpus()) else {
        return Ok(());
    };
    for at in 0..draft.jobs.len() {
        let shape = &mut draft.jobs[at].shape;
        let gpus = shape.quantity(name);
        if gpus > Quantity::from(1) && cluster.splits_a_gpu(shape) {
            let whole = Quantity::from_thousandths(gpus.thousandths().next_multiple_of(1000));
            *shape = with_amount(shape, name, whole)?;
            draft.remark("rounded up to whole GPUs, as a task cannot have a part of a second one");
        }
    }
    Ok(())
}

/// Makes memory up in proportion to the cpus, so that the fair orderings have some to weigh and it
/// never limits a job.
fn with_memory_for_cpus(resources: &Resources) -> crate::Result<Resources> {
    let memory = resources.quantity("cpus").thousandths() * u64::from(MB_PER_PROCESSOR);
    with_amount(resources, Kind::Memory.name(), Quantity::from_thousandths(memory))
}

fn with_amount(resources: &Resources, name: &str, amount: Quantity) -> crate::Result<Resources> {
    let others = resources.iter().filter(|resource| resource.name() != name).cloned();
    Resources::new(others.chain([Resource::scalar(name, amount)?]))
}

/// What of the nodes and of the jobs is not simulated as a reader might expect.
fn notes(draft: &Draft, cluster: &Cluster) -> Vec<String> {
    let mut notes = Vec::new();
    for (cause, nodes) in
        [(Closed::Cordoned, "Cordoned nodes"), (Closed::NotReady, "Nodes that are not ready")]
    {
        let closed = cluster.groups.iter().filter(|group| group.closed == Some(cause)).count();
        if closed > 0 {
            notes.push(format!("{nodes} are left out: {closed} of {}.", cluster.groups.len()));
        }
    }
    let taints = cluster.open_groups().flat_map(|group| &group.taints).map(String::as_str);
    let taints = BTreeSet::from_iter(taints).into_iter();
    notes.extend(list("Taints keep off the jobs that do not tolerate them", taints));
    if !cluster.can_name_gpus() && draft.jobs.iter().any(|job| cluster.splits_a_gpu(&job.shape)) {
        notes.push(format!(
            "Some node's GPUs are not a whole number up to {}, so parts of a GPU are drawn from \
             all the GPUs of a node and may pack better than on real devices.",
            Limits::ITEMS
        ));
    }
    notes
}
