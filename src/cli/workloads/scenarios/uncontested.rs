//! Ordinary work that evicts nothing: gangs that fit, and the end of many tasks.

use fairshard::{FrameworkId, Request, Result};

use super::run::Run;

const AGENT: &str = "cpus:64;mem:524288;gpu:8";
const ONE_GPU: &str = "cpus:4;mem:32768;gpu:1";

/// Gangs of eight tasks ask for every GPU of an empty cluster.
pub fn gang_fill(run: &mut Run) -> Result<()> {
    run.add_equal_agents(AGENT)?;
    let tenants = add_tenants(run)?;
    for (number, &tenant) in (0..run.agents).zip(tenants.iter().cycle()) {
        let gang = Request::new(format!("j{number}"), ONE_GPU.parse()?).count(8).gang();
        run.allocator.request(tenant, gang)?;
    }
    drop(run.time_placement_round());
    Ok(())
}

/// Half of a full cluster's tasks are finished in random order, and the rest go with their
/// frameworks.
pub fn task_teardown(run: &mut Run) -> Result<()> {
    run.add_equal_agents(AGENT)?;
    let tenants = add_tenants(run)?;
    let each = (8 * run.agents).div_ceil(tenants.len()) as u64;
    for &tenant in &tenants {
        run.allocator.request(tenant, Request::new("fill", ONE_GPU.parse()?).count(each))?;
    }
    let mut tasks = Vec::from_iter(run.allocator.place().placements.iter().map(|p| p.task));
    run.dice.shuffle(&mut tasks);
    tasks.truncate(tasks.len() / 2);

    run.time(|allocator| tasks.iter().try_for_each(|&task| allocator.finish(task))).0?;
    let (removed, _) = run.time(|allocator| {
        let lost_tasks = |&tenant| Ok(allocator.remove_framework(tenant)?.tasks.len());
        tenants.iter().map(lost_tasks).sum::<Result<usize>>()
    });
    run.record.figures = vec![("finished", tasks.len() as f64), ("removed", removed? as f64)];
    Ok(())
}

fn add_tenants(run: &mut Run) -> Result<Vec<FrameworkId>> {
    (0..run.one_per(10)).map(|number| run.add_tenant(&format!("t{number}"))).collect()
}
