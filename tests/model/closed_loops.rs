//! The promises of placement on seeded scripts.

use serde_json::json;

use crate::choices::Choices;
use crate::promises::{self, CAUSES, Findings, Options, Peak, Promise, Script, Sight, Size, Step};
use crate::seeds;

/// Plays the seeds, and adds up what they have come across. With other than the usual seeds, that
/// may be anything, so there is no result.
fn check(size: Size, usual: u64) -> Option<Findings> {
    let mut all = Findings::default();
    for seed in seeds(usual) {
        let findings = promises::check(Script::new(size, Choices::Seed(seed)), Options::default())
            .unwrap_or_else(|log| panic!("for `fairshard replay`:\n{log}"));
        for (sight, count) in findings.sights {
            *all.sights.entry(sight).or_default() += count;
        }
        findings.peaks.into_iter().for_each(|(peak, number)| all.reach(peak, number));
    }
    (seeds(usual) == (0..usual)).then_some(all)
}

#[test]
fn tiny_clusters_keep_every_promise() {
    let Some(Findings { sights, .. }) = check(Size::Tiny, 100) else { return };
    // These two are judged only in rare states, which the next tests see to.
    let promises = Promise::ALL
        .into_iter()
        .filter(|promise| ![Promise::TheLeastHarm, Promise::RepairsGoFirst].contains(promise))
        .map(Sight::Judged);
    for sight in promises.chain((0..CAUSES.len()).map(Sight::Eviction)) {
        assert!(sights.contains_key(&sight), "{sight:?} never came up: {sights:?}");
    }
}

/// Tasks of many sizes and priorities run in one role, and then urgent ones come one at a time.
fn urgent_among_many(seed: u64) -> Script {
    let (mut c, call) = (Choices::Seed(seed), Step::Call);
    let mut steps = vec![
        call(json!({"op": "configure", "preemption": true})),
        call(json!({"op": "add_framework", "framework": "f", "roles": ["a"]})),
    ];
    for number in 0..c.between(2, 6) {
        let (name, place) = (format!("n{number}"), "block:b;rack:r;model:m");
        steps.push(call(json!({"op": "add_agent", "agent": name, "resources": "cpus:8;gpu:4", "attributes": place})));
    }
    for number in 0..24 {
        let shape = format!("cpus:{};gpu:{}", c.of(&[1, 2, 4]), c.of(&[1, 1, 2, 4]));
        let (name, priority) = (format!("j{number}"), if number < 20 { c.below(3) } else { 9 });
        let ask = json!({"op": "request", "framework": "f", "request": name, "resources": shape, "priority": priority, "preemptible": true});
        let withdraw = json!({"op": "withdraw", "framework": "f", "request": name});
        steps.extend([call(ask), Step::Pass { ticks: 1 }, call(withdraw)]);
    }
    let (origin, twins, no_ops) = (c.origin(), Vec::new(), Vec::new());
    Script { origin, steps, shards: 1, twins, no_ops, restores_after_rounds: false }
}

/// A gang fills the cluster and loses a task now and then, while another role waits for any room.
fn repairs_beside_a_queue(seed: u64) -> Script {
    let (mut c, call) = (Choices::Seed(seed), Step::Call);
    let agents = c.between(2, 4);
    let mut steps = vec![
        call(json!({"op": "configure", "hold_after": c.of(&[0, 20])})),
        call(json!({"op": "add_framework", "framework": "f", "roles": ["a"]})),
        call(json!({"op": "add_framework", "framework": "g", "roles": ["b"]})),
    ];
    for number in 0..agents {
        let (name, place) = (format!("n{number}"), "block:b;rack:r;model:m");
        steps.push(call(json!({"op": "add_agent", "agent": name, "resources": "cpus:8;gpu:4", "attributes": place})));
    }
    steps.extend([
        call(json!({"op": "request", "framework": "f", "request": "j0", "resources": "gpu:2", "count": 2 * agents, "gang": true})),
        Step::Pass { ticks: 1 },
        call(json!({"op": "request", "framework": "g", "request": "j1", "resources": format!("gpu:{}", c.between(1, 4))})),
    ]);
    for _ in 0..4 {
        steps.extend([Step::Pass { ticks: 1 }, Step::Requeue { which: c.below(16) }]);
    }
    let (origin, twins, no_ops) = (c.origin(), Vec::new(), Vec::new());
    Script { origin, steps, shards: 1, twins, no_ops, restores_after_rounds: false }
}

/// How often the scripts of 20 seeds have a promise judged.
fn times_judged(promise: Promise, script: fn(u64) -> Script) -> u64 {
    let times = |seed| {
        let findings = promises::check(script(seed), Options::default());
        let sights = findings.unwrap_or_else(|log| panic!("for `fairshard replay`:\n{log}")).sights;
        sights.get(&Sight::Judged(promise)).copied().unwrap_or(0)
    };
    seeds(20).map(times).sum()
}

#[test]
fn no_lesser_victim_would_do() {
    assert!(times_judged(Promise::TheLeastHarm, urgent_among_many) > 0);
}

#[test]
fn a_repair_goes_before_other_roles() {
    assert!(times_judged(Promise::RepairsGoFirst, repairs_beside_a_queue) > 0);
}

fn check_peaks(size: Size, usual: u64, thresholds: &[(Peak, usize)]) {
    let Some(Findings { peaks, .. }) = check(size, usual) else { return };
    for (peak, threshold) in thresholds {
        assert!(peaks.get(peak) > Some(threshold), "{peak:?} stays within {threshold}: {peaks:?}");
    }
}

#[test]
fn agents_with_dozens_of_tasks_keep_every_promise() {
    check_peaks(Size::Deep, 4, &[(Peak::PreemptibleTasksOnAnAgent, 48)]);
}

#[test]
fn dozens_of_agents_keep_every_promise() {
    check_peaks(Size::Wide(70), 3, &[(Peak::Agents, 64), (Peak::AgentsGainingRoom, 16)]);
}

#[test]
fn hundreds_of_agents_keep_every_promise() {
    check_peaks(Size::Wide(520), 2, &[(Peak::Agents, 512), (Peak::AgentsGainingRoom, 64)]);
}

#[test]
fn bytes_drive_a_script_as_a_seed_does() {
    let mut source = Choices::Seed(1);
    for length in [0, 40, 400] {
        let bytes = source.list(length, length, |source| source.below(256) as u8);
        let findings =
            promises::check(Script::new(Size::Tiny, Choices::Bytes(&bytes)), Options::default())
                .unwrap();
        assert!(findings.sights.contains_key(&Sight::Judged(Promise::Safety)));
    }
}
