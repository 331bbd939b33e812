//! Requests that fit no agent, in a cluster that has much room left.

use std::time::Duration;

use fairshard::{Request, Result};

use super::run::Run;

const PORT_80: &str = "cpus:1;ports:[80-80]";

pub fn too_large_to_hold(run: &mut Run) -> Result<()> {
    run.configure(|config| config.hold_after(Duration::ZERO));
    wait_in_vain(run, |_| "gpu:9".into())
}

pub fn taken_port(run: &mut Run) -> Result<()> {
    wait_in_vain(run, |_| PORT_80.into())
}

pub fn unknown_names(run: &mut Run) -> Result<()> {
    wait_in_vain(run, |request| {
        Vec::from_iter((0..10).map(|name| format!("licence{request}-{name}:1"))).join(";")
    })
}

fn wait_in_vain(run: &mut Run, shape: fn(usize) -> String) -> Result<()> {
    run.add_equal_agents("cpus:64;gpu:8;ports:[80-80,31000-32000]")?;
    let tenant = run.add_tenant("web")?;
    let fill = Request::new("fill", PORT_80.parse()?).count(run.agents as u64);
    run.allocator.request(tenant, fill)?;
    for number in 0..run.one_per(10) {
        run.allocator
            .request(tenant, Request::new(format!("j{number}"), shape(number).parse()?))?;
    }
    let running = run.allocator.place().placements;

    drop(run.time_placement_round());
    run.finish_oldest(&running, tenant)?;
    drop(run.time_placement_round());
    Ok(())
}
