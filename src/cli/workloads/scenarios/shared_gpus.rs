//! Tasks of many shapes, most of which want a part of a GPU, are packed for the least waste.

use fairshard::{AgentSpec, Request, Result, Strategy};

use super::run::Run;

const ROUNDS: usize = 5;

pub fn play(run: &mut Run) -> Result<()> {
    for number in 0..run.agents {
        let cpus = [64, 96, 128][number % 3];
        let total = format!("cpus:{cpus};mem:{};gpu:{{a,b,c,d,e,f,g,h}}", cpus * 4096);
        run.allocator.add_agent(AgentSpec::new(format!("a{number}"), total.parse()?))?;
    }
    let tenant = run.add_tenant("team")?;
    for round in 0..ROUNDS {
        for number in 0..run.agents {
            let gpus = ["0.2", "0.3", "0.5", "0.8", "1", "2", "4"][run.dice.usize(..7)];
            let (cpus, mem) = (2 * run.dice.u32(1..=8), 8192 * run.dice.u32(1..=8));
            let shape = format!("cpus:{cpus};mem:{mem};gpu:{gpus}").parse()?;
            let request = Request::new(format!("j{round}-{number}"), shape);
            run.allocator.request(tenant, request.strategy(Strategy::LeastWaste))?;
        }
        drop(run.time_placement_round());
    }
    Ok(())
}
