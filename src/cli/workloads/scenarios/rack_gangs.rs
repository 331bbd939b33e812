//! Gangs that must each lie in one rack wait in a full cluster.

use fairshard::{AgentSpec, Request, Result};
use serde_json::json;

use super::run::Run;

const WHOLE_AGENT: &str = "cpus:64;mem:524288;gpu:8";
const AGENTS_PER_RACK: usize = 40;
const GANGS: usize = 1000;

pub fn play(run: &mut Run) -> Result<()> {
    run.apply(json!({"op": "configure", "topology": ["zone", "rack"]}))?;
    for number in 0..run.agents {
        let rack = number / AGENTS_PER_RACK;
        let place = format!("zone:z{};rack:r{rack}", rack % 3).parse()?;
        let agent = AgentSpec::new(format!("a{number}"), WHOLE_AGENT.parse()?);
        run.allocator.add_agent(agent.attributes(place))?;
    }
    let owner = run.add_tenant("fill")?;
    let fill = Request::new("fill", WHOLE_AGENT.parse()?).count(run.agents as u64);
    run.allocator.request(owner, fill)?;
    let running = run.allocator.place().placements;

    let tenant_count = run.one_per(100);
    for number in 0..tenant_count {
        run.add_tenant(&format!("t{number}"))?;
    }
    for number in 0..GANGS {
        run.apply(json!({
            "op": "request",
            "framework": format!("t{}", number % tenant_count),
            "request": format!("j{number}"),
            "resources": WHOLE_AGENT,
            "count": 2 + number % 15,
            "gang": true,
            "topology": {"required": "rack"},
        }))?;
    }
    drop(run.allocator.place());

    // One agent comes free in each of several racks, so the cluster has room for a gang and no
    // rack has. A second agent of the first rack then lets a gang of two start.
    let first_of_each_rack = running.iter().step_by(AGENTS_PER_RACK).take(4);
    for task in first_of_each_rack.chain(running.get(1)) {
        run.allocator.finish(task.task)?;
        drop(run.time_placement_round());
    }
    Ok(())
}
