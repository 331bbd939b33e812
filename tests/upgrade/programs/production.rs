//! The program in `docs/production.md`. Upgraded: `.details(true)` is gone.

use fairshard::service::{Options, Service};
use fairshard::store::Store;
use fairshard::{Adoption, AgentSpec, Allocator, Config, FrameworkSpec};

/// Makes the allocator agree with the tasks of one team that node `n1` says it runs.
fn reconcile(allocator: &mut Allocator, running: &[(&str, &str)]) -> fairshard::Result<()> {
    let node = match allocator.agent_id("n1") {
        Some(node) => node,
        None => allocator.add_agent(AgentSpec::new("n1", "cpus:32;gpu:{g0,g1}".parse()?))?,
    };
    let team = match allocator.framework_id("vision") {
        Some(team) => team,
        None => allocator.add_framework(FrameworkSpec::new("vision").requests_only())?,
    };
    // Two teams may each have a `train.1`.
    let known =
        Vec::from_iter(allocator.tasks_on(node)?.into_iter().filter(|task| task.framework == team));
    // It has ended, or was placed so late that you never started it. You may also start it now.
    for task in known.iter().filter(|task| running.iter().all(|(name, _)| *name != task.name())) {
        allocator.finish(task.task)?;
    }
    // It was started before there was a state directory.
    for (name, resources) in
        running.iter().filter(|(name, _)| known.iter().all(|task| task.name() != *name))
    {
        allocator.adopt(team, Adoption::new(*name, node, resources.parse()?))?;
    }
    Ok(())
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    for running in [[("train.1", "gpu:{g0}")], [("train.2", "gpu:{g1}")]] {
        let (store, allocator) = Store::open(&directory, Config::default().preemption(true))?;
        let service = Service::start(allocator, Options::default().store(store).paused(true))?;
        let handle = service.handle();
        handle.call(move |allocator| reconcile(allocator, &running))??;
        let _events = handle.subscribe_all()?;
        handle.resume()?;
        assert_eq!(handle.view().status.frameworks[0].tasks, 1);
    }
    Ok(())
}

#[test]
fn runs() {
    main().unwrap();
}
