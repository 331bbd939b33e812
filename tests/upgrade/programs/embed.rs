//! A small scheduler: it takes offers for a queue of jobs, and gives back what it does not need.

use std::time::Duration;

use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Refuse, Resources};

fn main() -> fairshard::Result<()> {
    let mut allocator = Allocator::new(Config::default());
    for name in ["a1", "a2"] {
        allocator.add_agent(AgentSpec::new(name, "cpus:4;mem:8192".parse()?))?;
    }
    let ci = allocator.add_framework(FrameworkSpec::new("ci").role("eng/ci"))?;
    let (job, mut queued): (Resources, _) = ("cpus:2;mem:1024".parse()?, 3);

    while queued > 0 {
        for offer in allocator.allocate().offers {
            if queued > 0 && offer.resources.contains(&job) {
                // No filter: the next job may want the rest of this agent.
                allocator.accept(offer.id, &job, Refuse::NONE)?;
                println!("a job starts on {}", allocator.agent_name(offer.agent).unwrap_or("?"));
                queued -= 1;
            } else {
                allocator.decline(offer.id, Refuse::default())?;
            }
        }
        allocator.advance(Duration::from_secs(1))?;
    }
    allocator.suppress(ci)?;
    assert_eq!(allocator.status().usage.to_string(), "cpus:6;mem:3072");
    Ok(())
}

#[test]
fn runs() -> fairshard::Result<()> {
    main()
}
