//! A search for small contests that evict for ever: demand is fixed, and victims are asked for again.
//!
//! It keeps no books, so that it can try very many. `FAIRSHARD_SEEDS=100000` takes a minute in a
//! release build, and with `--nocapture` it prints the log of each contest that needed the brake.

use std::collections::BTreeMap;
use std::time::Duration;

use fairshard::log::Replay;
use fairshard::{Config, FrameworkId};
use serde_json::{Value, json};

use crate::choices::Choices;
use crate::seeds;

const ROLES: [&str; 7] = ["a", "b", "c", "d/x", "d/y", "e/p/q", "e/s"];

/// The brake stops a contest of this size in far fewer rounds.
const MOST_ROUNDS: usize = 300;

struct Contest {
    choices: Choices<'static>,
    replay: Replay,
    log: String,
    /// The line that each request was sent as.
    requests: BTreeMap<String, Value>,
}

impl Contest {
    /// A quota may be refused, and the contest then goes without it.
    fn call(&mut self, mut line: Value) {
        line.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        if self.replay.run(serde_json::from_value(line.clone()).unwrap()).is_ok() {
            self.log += &format!("{line}\n");
        }
    }

    fn set_up(&mut self) -> usize {
        let c = &mut self.choices;
        let configure = json!({
            "op": "configure",
            "preemption": true,
            "hold_after": c.maybe(2, |_| 0),
            "bookings": c.maybe(2, |c| c.of(&[2, 50])),
            "min_runtime": c.maybe(5, |_| 1),
            "usage_half_life": c.maybe(6, |_| 50),
            "ordering": c.maybe(6, |c| c.of(&["fifo", "fair"])),
        });
        let (agents, roles) = (c.between(1, 4), c.list(2, 5, |c| c.of(&ROLES)));
        self.call(configure);
        for agent in 0..agents {
            let (cpus, gpus) = (self.choices.of(&[8, 16]), self.choices.of(&[2, 4, 4, 8]));
            self.call(json!({"op": "add_agent", "agent": format!("n{agent}"), "resources": format!("cpus:{cpus};gpu:{gpus}")}));
        }
        for (number, role) in roles.iter().enumerate() {
            self.call(
                json!({"op": "add_framework", "framework": format!("f{number}"), "roles": [role]}),
            );
            let c = &mut self.choices;
            let role = if c.one_in(6) { c.of(&["d", "e", "e/p"]) } else { role };
            let (gpus, cpus) = (c.between(1, 3 * agents), c.between(1, 6 * agents));
            let both = format!("cpus:{cpus};gpu:{gpus}");
            let guarantees =
                c.maybe(2, |c| c.of(&[format!("gpu:{gpus}"), format!("gpu:{gpus}"), both]));
            let limits = c.maybe(6, |c| format!("gpu:{}", gpus + c.between(0, 4)));
            let weight = c.maybe(6, |c| c.of(&[0.5, 2.0]));
            self.call(json!({"op": "set_quota", "role": role, "guarantees": guarantees, "limits": limits}));
            weight.inspect(|weight| {
                self.call(json!({"op": "set_weight", "role": role, "weight": weight}))
            });
        }
        roles.len()
    }

    fn ask(&mut self, frameworks: usize) {
        let c = &mut self.choices;
        let (count, is_gang) = (c.of(&[1, 1, 2, 3, 4]), c.one_in(3));
        let gpus = c.of(&["", ";gpu:1", ";gpu:1", ";gpu:2", ";gpu:3", ";gpu:4"]);
        let line = json!({
            "op": "request",
            "framework": format!("f{}", c.below(frameworks)),
            "request": format!("j{}", self.requests.len()),
            "resources": format!("cpus:{}{gpus}", c.of(&[1, 1, 2, 4, 8])),
            "count": count,
            "gang": is_gang,
            "min_count": c.maybe(3, |c| c.between(1, count)).filter(|_| is_gang),
            "preemptible": !c.one_in(6),
            "priority": c.maybe(3, |c| c.between(1, 2)),
        });
        self.send(line);
    }

    fn send(&mut self, line: Value) {
        self.requests.insert(line["request"].as_str().unwrap().into(), line.clone());
        self.call(line);
    }

    /// Asks for the tasks that a request has `lost`, or for all of a gang that has gone.
    fn ask_again(&mut self, framework: FrameworkId, name: &str, lost: u64, is_renamed: bool) {
        let (allocator, mut line) = (self.replay.allocator(), self.requests[name].clone());
        let runs = allocator.tasks(framework).unwrap().iter().any(|task| *task.request == *name);
        let waiting = allocator.requests(framework).unwrap();
        let wanted = waiting.iter().find(|other| *other.name == *name).map_or(0, |own| own.wanted);
        let is_whole_gang = line["gang"] == true && !runs;
        if is_renamed && (is_whole_gang || line["gang"] == false) {
            line["request"] = format!("j{}", self.requests.len()).into();
            line["count"] = if is_whole_gang { line["count"].clone() } else { lost.into() };
            return self.send(line);
        }
        line["count"] = if is_whole_gang { line["count"].clone() } else { (wanted + lost).into() };
        self.call(line);
    }

    /// Runs rounds until one does nothing. The clock moves only past `min_runtime`.
    fn settles(&mut self, is_renamed: bool) -> bool {
        (0..MOST_ROUNDS).any(|_| {
            self.log += "{\"op\":\"place\"}\n";
            let round = self.replay.allocator_mut().place();
            let mut lost = BTreeMap::<_, u64>::new();
            for victim in round.evictions.iter().map(|eviction| &eviction.task) {
                let framework = self.requests[&*victim.request]["framework"].clone();
                self.call(json!({"op": "finish", "framework": framework, "task": victim.name()}));
                *lost.entry((victim.framework, victim.request.clone())).or_default() += 1;
            }
            let is_idle = round.placements.is_empty() && lost.is_empty();
            for ((framework, name), count) in lost {
                self.ask_again(framework, &name, count, is_renamed);
            }
            let allocator = self.replay.allocator();
            let wait = allocator.next_deadline().map(|deadline| deadline - allocator.now());
            let wait = wait.filter(|wait| is_idle && *wait <= Duration::from_secs(1));
            wait.inspect(|wait| self.call(json!({"op": "advance", "seconds": wait.as_secs_f64()})));
            is_idle && wait.is_none()
        })
    }
}

#[test]
fn small_contests_settle_with_victims_asked_for_again_under_old_names_and_new() {
    let (usual, mut evictions, mut braked) = (400, 0, 0);
    for seed in seeds(usual) {
        let (choices, replay) = (Choices::Seed(seed), Replay::new(Config::default()));
        let mut contest =
            Contest { choices, replay, log: String::new(), requests: BTreeMap::new() };
        let frameworks = contest.set_up();
        for _ in 0..contest.choices.between(2, 5) {
            (0..contest.choices.between(1, 3)).for_each(|_| contest.ask(frameworks));
            assert!(
                contest.settles(seed % 2 == 0),
                "# seed {seed} evicts for ever\n{}",
                contest.log
            );
            if contest.replay.allocator().counters().brakes_applied > 0 {
                println!("# seed {seed} needs the brake\n{}", contest.log);
                braked += 1;
                break;
            }
        }
        evictions += contest.replay.allocator().counters().tasks_preempted;
    }
    println!("{evictions} evictions, and {braked} contests needed the brake");
    assert!(seeds(usual) != (0..usual) || (evictions > usual && braked <= 1), "{braked} braked");
}

/// How many victims a lone GPU gives up, if each of twenty requests outbids the last.
fn victims_of_outbidding(is_victim_kept_waiting: bool) -> u64 {
    let (choices, replay) = (Choices::Seed(0), Replay::new(Config::default()));
    let mut contest = Contest { choices, replay, log: String::new(), requests: BTreeMap::new() };
    contest.call(json!({"op": "configure", "preemption": true}));
    contest.call(json!({"op": "add_agent", "agent": "n", "resources": "gpu:1"}));
    contest.call(json!({"op": "add_framework", "framework": "f"}));
    for bid in 0..20 {
        contest.call(json!({"op": "request", "framework": "f", "request": format!("j{bid}"),
            "resources": "gpu:1", "preemptible": true, "priority": bid}));
        for eviction in contest.replay.allocator_mut().place().evictions {
            let op = if is_victim_kept_waiting { "requeue" } else { "finish" };
            contest.call(json!({"op": op, "framework": "f", "task": eviction.task.name()}));
        }
        _ = contest.replay.allocator_mut().place();
    }
    contest.replay.allocator().counters().tasks_preempted
}

#[test]
fn the_brake_stops_a_fixed_demand_and_not_a_growing_one() {
    assert_eq!(victims_of_outbidding(false), 9);
    assert_eq!(victims_of_outbidding(true), 19);
}
