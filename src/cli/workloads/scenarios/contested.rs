//! A newcomer asks for GPUs in a cluster that preemptible one-GPU tasks have filled.

use fairshard::{Quota, Request, Result};

use super::run::Run;

const ONE_GPU: &str = "cpus:4;mem:32768;gpu:1";
const EIGHT_GPUS: &str = "cpus:32;mem:262144;gpu:8";

pub fn one_gang(run: &mut Run) -> Result<()> {
    contest(run, Quota::default(), gangs(1)?)
}

pub fn many_gangs(run: &mut Run) -> Result<()> {
    contest(run, Quota::default(), gangs(200)?)
}

pub fn at_limit(run: &mut Run) -> Result<()> {
    contest(run, Quota::default().limits("gpu:0".parse()?), requests(100, ONE_GPU)?)
}

pub fn too_large(run: &mut Run) -> Result<()> {
    contest(run, Quota::default(), requests(100, "gpu:9")?)
}

fn requests(count: usize, shape: &str) -> Result<Vec<Request>> {
    (0..count).map(|number| Ok(Request::new(format!("j{number}"), shape.parse()?))).collect()
}

fn gangs(count: usize) -> Result<Vec<Request>> {
    Ok(requests(count, EIGHT_GPUS)?.into_iter().map(|request| request.count(16).gang()).collect())
}

fn contest(run: &mut Run, quota: Quota, requests: Vec<Request>) -> Result<()> {
    run.configure(|config| config.preemption(true));
    run.add_equal_agents("cpus:64;mem:524288;gpu:8")?;
    // The tenants want a fortieth more than there is, so they compete for whatever comes free.
    let tenant_count = run.one_per(100);
    let each = (82 * run.agents).div_ceil(10 * tenant_count) as u64;
    let mut tenants = Vec::new();
    for number in 0..tenant_count {
        let tenant = run.add_tenant(&format!("t{number}"))?;
        let fill = Request::new("fill", ONE_GPU.parse()?).count(each).preemptible();
        run.allocator.request(tenant, fill)?;
        tenants.push(tenant);
    }
    let newcomer = run.add_tenant("new")?;
    run.allocator.set_quota("new", quota)?;
    let running = run.allocator.place().placements;

    for request in requests {
        run.allocator.request(newcomer, request)?;
    }
    drop(run.time_placement_round());
    run.finish_oldest(&running, tenants[0])?;
    drop(run.time_placement_round());
    Ok(())
}
