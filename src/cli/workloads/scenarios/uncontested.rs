//! Ordinary work that evicts nothing: gangs that fit, one booking, and the end of many tasks.

use std::time::Duration;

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

/// A gang holds whole agents against an endless queue of small tasks. One task ends on each of
/// those agents before each round, so the gang starts in the ninth.
pub fn gang_hold(run: &mut Run) -> Result<()> {
    run.configure(|config| config.hold_after(Duration::ZERO));
    run.add_equal_agents(AGENT)?;
    let (small, large) = (run.add_tenant("small")?, run.add_tenant("large")?);
    let fill = Request::new("fill", ONE_GPU.parse()?).count(8 * run.agents as u64);
    run.allocator.request(small, fill.clone())?;
    drop(run.allocator.place());

    let size = run.agents.min(16);
    run.allocator
        .request(large, Request::new("train", AGENT.parse()?).count(size as u64).gang())?;
    run.allocator.request(small, fill)?;
    drop(run.time_placement_round());
    // All agents are equally far from having room, so the booking takes the earliest added.
    let held = Vec::from_iter(run.allocator.agents().take(size).map(|(id, _)| id));
    for _ in 0..8 {
        for &agent in &held {
            if let Some(oldest) = run.allocator.tasks_on(agent)?.first() {
                run.allocator.finish(oldest.task)?;
            }
        }
        drop(run.time_placement_round());
    }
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
