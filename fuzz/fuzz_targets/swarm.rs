//! Swarm's terms, one a line; and compose files and then their nodes, with `=====` between them.
#![no_main]

use fairshard::swarm;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(resources) = swarm::node_resources(text.lines()) {
        let _ = swarm::environment(&resources);
        assert_eq!(resources.to_string().parse(), Ok(resources));
    }
    let Some((stacks, nodes)) = text.rsplit_once("=====") else { return };
    let stacks = stacks.split("=====").map(|stack| ("stack", stack.as_bytes()));
    let variables = |name: &str| (name.len() == 1).then(|| "2".into());
    if let Ok(plan) = swarm::plan_merged(stacks, ("nodes", nodes.as_bytes()), variables) {
        assert!(plan.refusals.iter().all(|refusal| plan.warnings.contains(refusal)));
        assert!(plan.pending.iter().all(|pending| pending.count > 0 && !pending.reason.is_empty()));
    }
});
