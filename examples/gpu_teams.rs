//! Two teams share a GPU cluster: one borrows the other's idle guarantee and gives it back, and a large
//! job is told when it will start. `docs/sharing-gpus.md` shows what it prints.

use std::time::Duration;

use fairshard::{AgentSpec, Allocator, Config, FrameworkId, FrameworkSpec, Quota, Request, Result};

const HOUR: Duration = Duration::from_secs(3600);

/// Two racks of two nodes, each with eight GPUs.
fn cluster() -> Result<Allocator> {
    // The preset's waits are taken out, so that the story needs no clock.
    let config = Config::shared_gpus()
        .min_runtime(Duration::ZERO)
        .guarantee_after(Duration::ZERO)
        .hold_after(Duration::ZERO);
    let mut allocator = Allocator::new(config.topology(["rack"]));
    for (name, rack) in [("a1", "a"), ("a2", "a"), ("b1", "b"), ("b2", "b")] {
        let node = AgentSpec::new(name, "cpus:96;gpu:{0,1,2,3,4,5,6,7}".parse()?);
        allocator.add_agent(node.attributes(format!("rack:{rack}").parse()?))?;
    }
    Ok(allocator)
}

fn team(allocator: &mut Allocator, name: &str) -> Result<FrameworkId> {
    allocator.set_quota(name, Quota::default().guarantees("gpu:16".parse()?))?;
    allocator.add_framework(FrameworkSpec::new(name).role(name).requests_only())
}

fn whole_nodes(name: &str, nodes: u64, hours: u32) -> Result<Request> {
    Ok(Request::new(name, "cpus:64;gpu:8".parse()?).count(nodes).duration(hours * HOUR))
}

/// Runs rounds until one names no victim. A real scheduler would give victims time to save their work.
fn settle(allocator: &mut Allocator, story: &mut Vec<String>) -> Result<()> {
    let round = allocator.place();
    for task in &round.placements {
        story.push(format!(
            "start {} on {}",
            task.name(),
            allocator.agent_name(task.agent).unwrap_or_default()
        ));
    }
    for eviction in &round.evictions {
        story.push(format!(
            "stop {} for {} ({:?})",
            eviction.task.name(),
            eviction.for_request,
            eviction.cause
        ));
        allocator.finish(eviction.task.task)?;
    }
    if round.evictions.is_empty() { Ok(()) } else { settle(allocator, story) }
}

fn story() -> Result<Vec<String>> {
    let (mut allocator, mut story) = (cluster()?, Vec::new());
    let (speech, vision) = (team(&mut allocator, "speech")?, team(&mut allocator, "vision")?);

    allocator.request(speech, whole_nodes("sweep", 4, 3)?.preemptible())?;
    settle(&mut allocator, &mut story)?;

    allocator.request(vision, whole_nodes("train", 2, 8)?.required_level("rack"))?;
    settle(&mut allocator, &mut story)?;

    allocator.request(vision, whole_nodes("tune", 2, 1)?.required_level("rack").preemptible())?;
    settle(&mut allocator, &mut story)?;
    let hours = |time: Option<Duration>| {
        time.map_or("never".into(), |time| format!("after {} hours", time.as_secs() / 3600))
    };
    story.push(format!(
        "tune starts {}",
        hours(allocator.explain_request(vision, "tune")?.starts_at)
    ));

    let mut drained = allocator.clone();
    for (id, _) in allocator.agents().filter(|(_, name)| name.starts_with('a')) {
        drained.deactivate_agent(id)?;
    }
    story
        .push(format!("with rack a drained, it starts {}", hours(drained.forecast()[0].starts_at)));
    Ok(story)
}

fn main() -> Result<()> {
    story()?.iter().for_each(|line| println!("{line}"));
    Ok(())
}

#[test]
fn the_guide_shows_what_it_prints() {
    let printed: String = story().unwrap().iter().map(|line| format!("    {line}\n")).collect();
    assert!(include_str!("../docs/sharing-gpus.md").contains(&printed), "{printed}");
}
