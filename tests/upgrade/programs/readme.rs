//! The program in the README.

use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Request};

fn main() -> fairshard::Result<()> {
    let mut allocator = Allocator::new(Config::default().topology(["rack"]));
    for (node, rack) in [("n1", "rack:a"), ("n2", "rack:b"), ("n3", "rack:b")] {
        let node = AgentSpec::new(node, "cpus:32;gpu:{g0,g1}".parse()?);
        allocator.add_agent(node.attributes(rack.parse()?))?;
    }
    let team = allocator.add_framework(FrameworkSpec::new("vision"))?;

    // Two workers that start together in one rack, and two notebooks that share a GPU.
    let train = Request::new("train", "cpus:16;gpu:2".parse()?).count(2).required_level("rack");
    allocator.request(team, train)?;
    allocator.request(team, Request::new("notebook", "cpus:2;gpu:0.5".parse()?).count(2))?;

    let tasks = allocator.place().placements;
    assert_eq!(allocator.agent_name(tasks[0].agent), Some("n2"));
    assert_eq!(tasks[0].resources.to_string(), "cpus:16;gpu:{g0,g1}");
    assert_eq!(tasks[3].fractions()[0].member(), "g0");

    // A task runs until you say that it has ended.
    allocator.finish(tasks[3].task)
}

#[test]
fn runs() {
    main().unwrap();
}
