//! A hundred idle frameworks keep the only free agent from a busy one, and two cures.
//!
//! DRF offers an agent to the framework with the least share. The idle ones have none, and each
//! declines for five seconds, so one of them is always ahead of the busy framework.

use std::time::Duration;

use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Refuse, Result, RoleOrdering};

const ROUNDS: u64 = 3600;

/// The round in which the busy framework is first offered the agent.
fn first_offer(ordering: RoleOrdering, idle_ones_suppress: bool) -> Result<Option<u64>> {
    let mut allocator = Allocator::new(Config::default().role_ordering(ordering));
    let busy = allocator.add_framework(FrameworkSpec::new("busy").role("busy"))?;
    for name in (0..100).map(|number| format!("idle{number}")) {
        allocator.add_framework(FrameworkSpec::new(&name).role(&name))?;
    }
    let machine = || "cpus:8;mem:8192".parse();
    allocator.add_agent(AgentSpec::new("taken", machine()?).used(busy, "busy", machine()?))?;
    allocator.add_agent(AgentSpec::new("free", machine()?))?;

    for round in 1..=ROUNDS {
        for offer in allocator.allocate().offers {
            if offer.framework == busy {
                return Ok(Some(round));
            }
            allocator.decline(offer.id, Refuse::seconds(5))?;
            if idle_ones_suppress {
                allocator.suppress(offer.framework)?;
            }
        }
        allocator.advance(Duration::from_secs(1))?;
    }
    Ok(None)
}

fn main() -> Result<()> {
    for (label, ordering, suppress) in [
        ("DRF", RoleOrdering::Drf, false),
        ("random ordering", RoleOrdering::Random, false),
        ("DRF, and the idle ones suppress", RoleOrdering::Drf, true),
    ] {
        match first_offer(ordering, suppress)? {
            Some(round) => println!("{label}: the busy framework gets the agent in round {round}"),
            None => println!("{label}: the busy framework gets nothing in {ROUNDS} rounds"),
        }
    }
    Ok(())
}

#[test]
fn only_plain_drf_starves_the_busy_framework() -> Result<()> {
    assert_eq!(first_offer(RoleOrdering::Drf, false)?, None);
    assert!(first_offer(RoleOrdering::Random, false)?.is_some());
    assert_eq!(first_offer(RoleOrdering::Drf, true)?, Some(101));
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
