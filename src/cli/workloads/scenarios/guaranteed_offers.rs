//! Offer rounds in which every role has a guarantee, and all offers are declined.

use std::time::Duration;

use fairshard::{AgentSpec, Quota, Refuse, Result};

use super::run::Run;

pub fn gpus(run: &mut Run) -> Result<()> {
    offer_and_decline(run, "gpu:4")
}

pub fn cpus(run: &mut Run) -> Result<()> {
    offer_and_decline(run, "cpus:100;mem:400000")
}

fn offer_and_decline(run: &mut Run, guarantee: &str) -> Result<()> {
    for number in 0..run.agents {
        let (cpus, mem) = (run.dice.u32(32..=128), run.dice.u32(60_000..=500_000));
        let gpus = if number % 20 == 19 { ";gpu:8" } else { "" };
        let total = format!("cpus:{cpus};mem:{mem}{gpus}").parse()?;
        run.allocator.add_agent(AgentSpec::new(format!("a{number}"), total))?;
    }
    for n in 0..run.one_per(10) {
        let role = format!("o{}/d{}/u{n}", n % 5, n / 5 % 4);
        run.add_tenant(&role)?;
        run.allocator.set_quota(&role, Quota::default().guarantees(guarantee.parse()?))?;
    }
    for _ in 0..3 {
        run.time_offer_round();
        run.allocator.decline_all(Refuse::default());
        run.allocator.advance(Duration::from_secs(1))?;
    }
    Ok(())
}
