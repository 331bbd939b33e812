//! The examples in the documentation of the API, each named after its module.

#[test]
fn allocator_forecast() -> Result<(), fairshard::Error> {
    use fairshard::{AgentSpec, Allocator, FrameworkSpec, Request};
    use std::time::Duration;
    let mut allocator = Allocator::default();
    let team = allocator.add_framework(FrameworkSpec::new("team"))?;
    let node = allocator.add_agent(AgentSpec::new("n1", "gpu:8".parse()?))?;
    for name in ["first", "second"] {
        allocator.request(
            team,
            Request::new(name, "gpu:8".parse()?).duration(Duration::from_secs(60)),
        )?;
    }
    assert_eq!(allocator.forecast()[1].starts_at, Some(Duration::from_secs(60)));

    let mut drained = allocator.clone();
    drained.deactivate_agent(node)?;
    assert_eq!(drained.forecast()[1].starts_at, None);
    Ok(())
}

#[test]
fn allocator_requests() -> Result<(), fairshard::Error> {
    use fairshard::{Allocator, FrameworkSpec, Request};
    let mut allocator = Allocator::default();
    let team = allocator.add_framework(FrameworkSpec::new("team"))?;
    allocator.request(team, Request::new("train", "gpu:8".parse()?).count(4))?;
    allocator.amend(team, "train", |request| request.priority(10))?;
    assert_eq!(allocator.requests(team)?[0].priority, 10);
    Ok(())
}

#[test]
fn lib() -> Result<(), fairshard::Error> {
    use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Refuse, Request};

    let mut allocator = Allocator::new(Config::default());
    allocator.add_agent(AgentSpec::new("a1", "cpus:24;mem:24576;gpu:{u1,u2}".parse()?))?;
    let team = allocator.add_framework(FrameworkSpec::new("vision").role("research/vision"))?;

    // Requests: the framework asks, and the allocator picks agents and devices.
    allocator.request(team, Request::new("train", "cpus:4;gpu:1".parse()?).count(2).gang())?;
    let tasks = allocator.place().placements;
    assert_eq!(tasks[1].resources.to_string(), "cpus:4;gpu:{u2}");
    allocator.finish(tasks[1].task)?;

    // Or offers, as in Apache Mesos: the allocator proposes, and the framework takes what it needs.
    for offer in allocator.allocate().offers {
        allocator.accept(offer.id, &"cpus:2;mem:1024".parse()?, Refuse::default())?;
    }
    // Only you move its clock.
    allocator.advance(std::time::Duration::from_secs(1))?;
    Ok(())
}

#[test]
fn log_command() -> Result<(), serde_json::Error> {
    use fairshard::log::Command;
    let fields = serde_json::json!({"op": "finish", "framework": "vision", "task": "train.1"});
    let command: Command = serde_json::from_value(fields)?;
    assert_eq!(command.to_string(), r#"{"op":"finish","framework":"vision","task":"train.1"}"#);
    Ok(())
}

#[test]
fn log() -> Result<(), fairshard::Error> {
    use fairshard::Config;
    use fairshard::log::Replay;

    let mut replay = Replay::new(Config::default());
    replay.apply(r#"{"op":"add_agent","agent":"a","resources":"cpus:4"}"#)?;
    replay.apply(r#"{"op":"add_framework","framework":"f"}"#)?;
    let round = replay.apply(r#"{"op":"allocate"}"#)?.expect("a round has output");
    assert_eq!(
        replay.render(&round),
        r#"{"round":1,"offers":[{"framework":"f","role":"*","agent":"a","resources":"cpus:4"}]}"#
    );
    Ok(())
}

#[test]
fn resources_bundle() -> Result<(), fairshard::Error> {
    use fairshard::Resources;

    let agent: Resources = "mem:4096; cpus:8; cpus(ads):2; gpu:{u1,u2}".parse()?;
    let task: Resources = "cpus:1.5;gpu:{u1}".parse()?;
    assert_eq!(agent.checked_sub(&task)?.to_string(), "cpus:6.5;cpus(ads):2;gpu:{u2};mem:4096");
    assert_eq!(agent.quantity("cpus"), 10.into());
    Ok(())
}

#[test]
fn resources_constraint() -> Result<(), fairshard::Error> {
    use fairshard::{Constraint, Constraints, Field};

    let rack = Constraint::matches(Field::Attribute("rack"), "r[0-9]")?;
    let east = Constraint::equals(Field::Zone, "east")?;
    let either = Constraints::any([[rack], [east.negated()]])?;
    Ok(())
}

#[test]
fn resources_quantity() {
    use fairshard::Quantity;
    assert_eq!("1.2345".parse(), Ok(Quantity::from_thousandths(1235)));
    assert_eq!(Quantity::from(2).to_string(), "2");
}

#[test]
fn service() -> Result<(), Box<dyn std::error::Error>> {
    use fairshard::service::{Event, Options, Service};
    use fairshard::{AgentSpec, Allocator, FrameworkSpec, Request};

    let service = Service::start(Allocator::default(), Options::default())?;
    let handle = service.handle();
    handle.add_agent(AgentSpec::new("a1", "cpus:8;gpu:{g0,g1}".parse()?))?;

    let mut stream = handle.add_framework(FrameworkSpec::new("vision").requests_only())?;
    handle.request(stream.framework(), Request::new("train", "cpus:2;gpu:1".parse()?))?;
    if let Event::Placements(tasks) = stream.recv()? {
        handle.finish(tasks[0].task)?;
    }
    // Any other call is a closure.
    handle.call(|allocator| allocator.set_weight("analytics", 2.0))??;

    let allocator = service.shutdown()?;
    assert_eq!(allocator.counters().tasks_placed, 1);
    Ok(())
}

#[test]
fn service_options() -> Result<(), Box<dyn std::error::Error>> {
    use fairshard::service::{Options, Service};
    use fairshard::{Config, store::Store};
    let directory = tempfile::tempdir()?;
    let (store, allocator) = Store::open(&directory, Config::default())?;
    let service = Service::start(allocator, Options::default().store(store))?;
    Ok(())
}

#[test]
fn simulate() -> Result<(), fairshard::simulate::Error> {
    use fairshard::Ordering;
    use fairshard::simulate::{Input, Policy, TraceReader};

    let jobs = Input::text("jobs", "submit,duration,tenant,gpus\n0,100,a,8\n10,50,b,4\n")?;
    let nodes = Input::text("nodes", "count,gpus\n1,8\n")?;
    let trace = TraceReader::new(jobs).nodes(nodes).read()?;

    let run = trace.run(&Policy::default().ordering(Ordering::Fifo))?;
    assert_eq!(run.figures().mean_wait_seconds, Some(45.0));
    let waits: Vec<_> = run.jobs().map(|job| (job.tenant, job.wait_seconds)).collect();
    assert_eq!(waits, [("a", Some(0.0)), ("b", Some(90.0))]);
    Ok(())
}

#[test]
fn store() -> Result<(), Box<dyn std::error::Error>> {
    use fairshard::store::Store;
    use fairshard::{AgentSpec, Config};

    let directory = tempfile::tempdir()?;
    let (mut store, mut allocator) = Store::open(&directory, Config::default())?;
    allocator.add_agent(AgentSpec::new("n1", "gpu:{g0,g1}".parse()?))?;
    assert_eq!(store.note(&mut allocator), 1);
    store.sync()?;

    drop((store, allocator)); // Or the process is killed.
    let (store, allocator) = Store::open(&directory, Config::default())?;
    assert_eq!((store.sequence(), allocator.agent_count()), (1, 1));
    Ok(())
}

#[test]
fn swarm() -> Result<(), fairshard::Error> {
    use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, swarm};

    let mut allocator = Allocator::new(Config::default());
    let devices = swarm::node_resources(["GPU=UID1", "GPU=UID2", "SSD=3"])?;
    allocator.add_agent(AgentSpec::new("n1", devices.checked_add(&"cpus:8".parse()?)?))?;
    let stack = allocator.add_framework(FrameworkSpec::new("stack"))?;

    let train = swarm::request(&allocator, "train", &"cpus:2".parse()?, ["GPU=2", "SSD=1"])?;
    allocator.request(stack, train)?;

    let variables = swarm::environment(&allocator.place().placements[0].resources)?;
    assert_eq!(variables["DOCKER_RESOURCE_GPU"], "UID1,UID2");
    assert_eq!(variables["DOCKER_RESOURCE_SSD"], "1");
    Ok(())
}

#[test]
fn swarm_planner() -> Result<(), fairshard::Error> {
    let stack = "services: {web: {deploy: {replicas: 3, resources: {reservations: {cpus: '1'}}}}}";
    let nodes = r#"[{"Description": {"Hostname": "n1", "Resources": {"NanoCPUs": 2000000000}}}]"#;
    let plan = fairshard::swarm::plan(
        ("stack.yml", stack.as_bytes()),
        ("nodes.json", nodes.as_bytes()),
        |name| std::env::var(name).ok(),
    )?;
    assert_eq!((plan.placements.len(), plan.pending[0].count), (2, 1));
    Ok(())
}
