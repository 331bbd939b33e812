//! What `tasks` and `requests` print is enough to build the same tasks, gangs and queue anew.

use fairshard::log::Replay;
use fairshard::{AgentSpec, Allocator};
use serde_json::{Value, json};

use super::books::merged;
use super::{Findings, Promise};

fn ask(replay: &mut Replay, line: Value) -> fairshard::Result<Value> {
    let reply = replay.reply(serde_json::from_value(line).unwrap())?;
    Ok(serde_json::from_str(&reply.to_string()).unwrap())
}

/// The lines that enter an allocator's work into another.
fn work(replay: &mut Replay) -> Vec<Value> {
    let names = Vec::from_iter(replay.allocator().frameworks().map(|(_, name)| name.to_owned()));
    let mut list = |query: Value, more: Value| {
        let op = query["op"].as_str().unwrap().to_owned();
        let entries = ask(replay, query).unwrap()[op].take();
        Vec::from_iter(entries.as_array().unwrap().iter().map(|entry| merged(entry, &more)))
    };
    let mut lines = list(json!({"op": "tasks"}), json!({"op": "adopt"}));
    for name in names {
        let query = json!({"op": "requests", "framework": name});
        lines.extend(list(query, json!({"op": "request", "framework": name})));
    }
    lines
}

pub fn judge(live: &Allocator, findings: &mut Findings) {
    let mut empty = Allocator::new(live.config().clone().shards(1));
    empty.advance(live.now()).unwrap();
    for agent in live.agents().map(|(id, _)| live.agent(id).unwrap()) {
        let spec = AgentSpec::new(agent.name, agent.total.clone());
        empty.add_agent(spec.attributes(agent.attributes.clone())).unwrap();
    }
    for (id, _) in live.frameworks() {
        empty.add_framework(live.framework_spec(id).unwrap().clone()).unwrap();
    }
    let (lines, mut rebuilt) = (work(&mut Replay::from(live.clone())), Replay::from(empty));
    let mut require = |rule, holds, detail: &dyn Fn() -> String| {
        findings.require(Promise::WhatIsPrintedRebuilds, rule, holds, detail);
    };
    for line in &lines {
        let reply = ask(&mut rebuilt, line.clone());
        require("what is printed can be sent", reply.is_ok(), &|| format!("{line}: {reply:?}"));
    }
    let again = work(&mut rebuilt);
    let detail = || format!("{:?}", lines.iter().zip(&again).find(|(old, new)| old != new));
    require("it then prints the same", again == lines, &detail);
    let result = rebuilt.allocator().check_invariants();
    require("its invariants hold", result.is_ok(), &|| format!("{result:?}"));
}
