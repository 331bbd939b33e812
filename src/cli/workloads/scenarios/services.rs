//! Many small services start at once, on an empty cluster whose agents all differ.

use fairshard::{AgentSpec, Constraint, Constraints, Field, Request, Result};
use fastrand::Rng;

use super::run::Run;

pub fn spread(run: &mut Run) -> Result<()> {
    start_services(run, |name, _| {
        let request = Request::new(name, "cpus:1;mem:1024".parse()?).count(3);
        Ok(request.spread_over("zone").spread_over("rack").spread_over("hostname"))
    })
}

pub fn fixed_ports(run: &mut Run) -> Result<()> {
    start_services(run, |name, dice| {
        let (cpus, port) = (dice.u32(1..=8), dice.u32(8000..=8009));
        Ok(Request::new(name, format!("cpus:{cpus};gpu:1;ports:[{port}-{port}]").parse()?).count(4))
    })
}

pub fn hostname_pattern(run: &mut Run) -> Result<()> {
    start_services(run, |name, _| {
        let pattern = Constraint::matches(Field::Hostname, r"host-\w+-\d+")?;
        Ok(Request::new(name, "cpus:1".parse()?).count(3).constraints(Constraints::all([pattern])?))
    })
}

fn start_services(run: &mut Run, service: fn(String, &mut Rng) -> Result<Request>) -> Result<()> {
    for number in 0..run.agents {
        let gpu_count = [2, 4, 8][run.dice.usize(..3)];
        let gpus = Vec::from_iter((0..gpu_count).map(|gpu| format!("u{number}-{gpu}"))).join(",");
        let (cpus, mem) = (run.dice.u32(32..=128), run.dice.u32(60_000..=500_000));
        let total = format!("cpus:{cpus};mem:{mem};ports:[8000-8009,31000-32000];gpu:{{{gpus}}}");
        let place = format!("zone:z{};rack:r{}", number % 3, number / 40);
        let agent = AgentSpec::new(format!("host-a-{number}"), total.parse()?);
        run.allocator.add_agent(agent.attributes(place.parse()?))?;
    }
    let tenant = run.add_tenant("web")?;
    for number in 0..run.one_per(2) {
        run.allocator.request(tenant, service(format!("s{number}"), &mut run.dice)?)?;
    }
    drop(run.time_placement_round());
    Ok(())
}
