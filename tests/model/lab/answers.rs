//! The answers to an operator's questions come true.

use std::collections::{BTreeMap, BTreeSet};

use fairshard::{
    AgentSpec, Allocator, Amendment, Config, Constraints, FrameworkSpec, Quota, Request,
};

use super::{Lab, MILLION, ROLES};
use crate::choices::Choices;
use crate::seeds;

/// The request with a change, unless the public builders cannot make that.
fn amended(request: Request, change: &Amendment) -> Option<Request> {
    match change {
        Amendment::Preemptible => Some(request.preemptible()),
        Amendment::Count { to, .. } => Some(request.count(*to)),
        Amendment::Duration { to, .. } => Some(request.duration(*to)),
        Amendment::Constraint { .. } => Some(request.constraints(Constraints::default())),
        _ => None,
    }
}

#[test]
fn advice_comes_true_and_usage_adds_up() {
    let mut kinds = BTreeSet::new();
    for seed in seeds(60) {
        let (mut lab, mut seconds) = (Lab::new(seed), BTreeMap::<&str, i64>::new());
        for _ in 0..12 {
            for role in ROLES.into_iter().chain(["d"]) {
                *seconds.entry(role).or_default() += 10 * lab.gpus(role, None);
            }
            lab.go_on();
            lab.rest(|_, _, _| {});
            for (framework, request) in lab.waiting() {
                for advice in
                    lab.allocator().explain_request(framework, &request.name).unwrap().advice
                {
                    let Some(changed) = amended(request.request.clone(), &advice.change) else {
                        continue;
                    };
                    let mut copy = lab.allocator().clone();
                    copy.request(framework, changed).unwrap();
                    let round = copy.place();
                    let starts = round.placements.iter().map(|task| &task.request);
                    let served = BTreeSet::from_iter(
                        starts.chain(round.evictions.iter().map(|e| &e.for_request)),
                    );
                    // The change may have let go of a booking, and so let another request go first.
                    assert!(!served.is_empty(), "{}: {advice}\n{}", request.name, lab.log);
                    kinds.extend(
                        served
                            .contains(&request.name)
                            .then(|| serde_json::to_value(&advice).unwrap()["change"].to_string()),
                    );
                }
            }
        }
        seconds.retain(|_, seconds| *seconds > 0);
        let usage = lab.allocator().usage();
        let billed = usage.iter().filter_map(|of| {
            Some((of.role.as_str(), (of.seconds.get("gpu")?.to_f64() * MILLION).round() as i64))
        });
        assert_eq!(BTreeMap::from_iter(billed), seconds, "{}", lab.log);
    }
    assert!(kinds.len() == 4 || seeds(60) != (0..60), "only {kinds:?} came up");
}

#[test]
fn the_queue_is_the_order_of_a_round_with_room() {
    for seed in seeds(100) {
        let (mut c, mut allocator) =
            (Choices::Seed(seed), Allocator::new(Config::default().preemption(true)));
        allocator.add_agent(AgentSpec::new("n", "cpus:1000;gpu:500".parse().unwrap())).unwrap();
        let add = |number| {
            allocator.add_framework(FrameworkSpec::new(format!("f{number}")).role(c.of(&ROLES)))
        };
        let frameworks: Vec<_> = (0..6).map(add).collect::<Result<_, _>>().unwrap();
        let guarantee = format!("gpu:{}", c.between(1, 9)).parse().unwrap();
        allocator.set_quota(c.of(&ROLES), Quota::default().guarantees(guarantee)).unwrap();
        for number in 0..14 {
            let shape =
                format!("cpus:{};gpu:{}", c.between(1, 6), c.between(1, 3)).parse().unwrap();
            let request = Request::new(format!("j{number}"), shape)
                .count(c.between(1, 4))
                .priority(c.of(&[0, 0, 1]));
            allocator
                .request(c.of(&frameworks), if c.one_in(3) { request.gang() } else { request })
                .unwrap();
            if number == 3 {
                drop(allocator.place());
            }
        }
        let queue =
            Vec::from_iter(allocator.queue(usize::MAX).into_iter().map(|queued| queued.request));
        let (mut seen, round) = (BTreeSet::new(), allocator.place());
        let firsts = round
            .placements
            .into_iter()
            .map(|task| task.request)
            .filter(|name| seen.insert(name.clone()));
        assert_eq!(queue, Vec::from_iter(firsts), "seed {seed}");
    }
}
