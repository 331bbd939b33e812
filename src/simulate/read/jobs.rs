//! A table of jobs, with the nodes that they run on.

use std::collections::BTreeSet;
use std::ops::Range;

use super::amount::{Kind, Measure};
use super::draft::{Draft, MB_PER_PROCESSOR};
use super::field::Field;
use super::job_row::RowReader;
use super::layout::{self, Format, Layout};
use super::nodes::{NodeList, Nodes};
use super::sheet::{Sheet, key};
use super::{TableOptions, philly};
use crate::simulate::cluster::Cluster;
use crate::simulate::wording::{list, quoted};
use crate::simulate::{Error, Input, Trace};
use crate::{Limits, Quantity, Resource, Resources};

pub fn read(jobs: &Input, nodes_input: &Input, options: &TableOptions) -> Result<Trace, Error> {
    let (sheet, format) = open(jobs, options)?;
    let node_list = NodeList::open(nodes_input, &options.node_columns, &sheet)?;
    let mut layout = Layout::new(&sheet, format, &node_list)?;
    let mut wanted: Vec<Measure> = Vec::new();
    for column in &layout.resources {
        if wanted.iter().all(|measure| measure.resource != column.measure.resource) {
            wanted.push(column.measure.clone());
        }
    }
    let Nodes { groups, resources, columns } = node_list.read(&Vec::from_iter(&wanted))?;
    let gpus = wanted.iter().find(|measure| measure.counts_gpus()).map(|m| m.resource.clone());
    let mut cluster = Cluster { groups, gpus };
    if cluster.open_groups().next().is_none() {
        return Err(nodes_input.fault("every node is cordoned"));
    }

    let mut draft = Draft::default();
    if cluster.groups.iter().all(|group| group.model.is_none()) {
        layout.forget(Field::Models);
    }
    let mut reader = RowReader::new(&layout, &cluster, &resources, options.date_format.as_deref());
    sheet.read(|row| reader.read(row, &mut draft))?;
    round_up_to_devices(&mut draft, &cluster).map_err(|error| jobs.fault(error))?;
    let meanings = layout.meanings(&sheet);
    draft.columns = [sheet.account(&meanings), columns].concat();
    draft.notes = [layout.notes(&sheet, &meanings), notes(&draft, &cluster)].concat();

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
    draft.finish(jobs, cluster, &scarce)
}

fn open<'a>(jobs: &'a Input, options: &'a TableOptions) -> Result<(Sheet<'a>, Format), Error> {
    let mut sheet = match jobs.is_json() {
        true => philly::sheet(jobs, options.date_format.as_deref())?,
        false => Sheet::find(jobs, &options.job_columns, layout::is_known)?.ok_or_else(|| {
            jobs.fault("there is no header line with columns such as \"submit\" and \"duration\"")
        })?,
    };
    let format = Format::of(&sheet);
    if format == Format::Slurm {
        sheet.expect_no_quoting();
    }
    sheet.map(&options.job_columns)?;
    sheet.assume(&options.assumed);
    Ok((sheet, format))
}

/// A spreadsheet saves a date as its number of days since 1900, which would pass for seconds.
fn check_day_numbers(sheet: &Sheet<'_>, layout: &Layout, draft: &mut Draft) -> Result<(), Error> {
    const FROM_2000_TO_2050: Range<u64> = 36_526..54_789;
    let Some(submit) = layout.field(Field::Submit) else { return Ok(()) };
    let heading = &sheet.headings[submit.column];
    let has_unit = Field::of_key(&key(&heading.name)).is_some_and(|found| found.unit.is_some());
    let times = || draft.jobs.iter().map(|job| job.submit);
    if has_unit
        || times().len() == 0
        || !times().all(|at| FROM_2000_TO_2050.contains(&at.as_secs()))
    {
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
    let cordoned = cluster.groups.len() - cluster.open_groups().count();
    if cordoned > 0 {
        notes.push(format!("Cordoned nodes are left out: {cordoned} of {}.", cluster.groups.len()));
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
