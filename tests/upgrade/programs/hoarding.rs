//! A framework that never answers keeps the whole cluster, until `offer_timeout` is set.

use std::time::Duration;

use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Refuse, Result};

/// How many agents a well-behaved latecomer gets in ten minutes.
fn agents_won(config: Config) -> Result<usize> {
    let mut allocator = Allocator::new(config);
    for number in 0..10 {
        allocator.add_agent(AgentSpec::new(format!("a{number}"), "cpus:8;mem:8192".parse()?))?;
    }
    allocator.add_framework(FrameworkSpec::new("hoarder").role("hoarder"))?;
    let _never_answered = allocator.allocate();

    let worker = allocator.add_framework(FrameworkSpec::new("worker").role("worker"))?;
    let mut won = 0;
    for _ in 0..600 {
        allocator.advance(Duration::from_secs(1))?;
        for offer in allocator.allocate().offers.iter().filter(|offer| offer.framework == worker) {
            allocator.accept(offer.id, &offer.resources, Refuse::NONE)?;
            won += 1;
        }
    }
    Ok(won)
}

fn with_timeout() -> Config {
    Config::default().offer_timeout(Duration::from_secs(30))
}

fn main() -> Result<()> {
    println!("no timeout: the worker gets {} of 10 agents", agents_won(Config::default())?);
    println!("30 seconds: the worker gets {} of 10 agents", agents_won(with_timeout())?);
    Ok(())
}

#[test]
fn a_timeout_gives_the_worker_its_fair_half() -> Result<()> {
    assert_eq!(agents_won(Config::default())?, 0);
    assert_eq!(agents_won(with_timeout())?, 5);
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
