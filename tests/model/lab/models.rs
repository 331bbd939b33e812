//! What quota by model promises.

use fairshard::log::Replay;
use fairshard::{Allocator, Config, EvictionCause, PlacementRound, Reason, Verdict};
use serde_json::json;

use super::{Lab, MODELS, gpus_of, millionths};
use crate::seeds;

fn snapshot(allocator: &Allocator) -> Vec<u8> {
    let mut bytes = Vec::new();
    allocator.save(&mut bytes).unwrap();
    bytes
}

fn judge(lab: &Lab, before: &Allocator, round: &PlacementRound) {
    let (log, status) = (&lab.log, lab.allocator().status());
    lab.allocator().check_invariants().expect(log);
    let mut restored = Allocator::restore(&snapshot(before)[..], 1).expect(log);
    assert_eq!(restored.place(), *round, "a restored twin differs\n{log}");
    for (role, model) in status.roles.iter().flat_map(|role| MODELS.map(|model| (role, model))) {
        let (name, used) = (format!("gpu/{model}"), lab.gpus(role.role.as_str(), Some(model)));
        assert_eq!(millionths(role.usage.get(&name)).unwrap_or(0), used, "{log}");
        let is_new =
            |task| gpus_of(task) > 0 && task.role == role.role && lab.model_of(task) == model;
        let limit = millionths(role.quota.limits.get(&name))
            .filter(|_| round.placements.iter().any(is_new));
        assert!(
            limit.is_none_or(|limit| used <= limit),
            "{} passes its limit of {name}\n{log}",
            role.role
        );

        // No firm task of another role takes what this one is guaranteed.
        let guarantee = millionths(role.quota.guarantees.get(&name)).unwrap_or(0);
        let is_lent = |id| {
            lab.allocator().config() == &lab.allocator().config().clone().preemption(true)
                && lab.allocator().task(id).unwrap().is_preemptible()
        };
        let tasks = lab
            .tasks()
            .into_iter()
            .filter(|task| task.role != role.role && lab.model_of(task) == model);
        let firm: i64 = tasks.filter(|task| !is_lent(task.task)).map(|task| gpus_of(&task)).sum();
        let total = millionths(status.total.get(&name)).unwrap();
        assert!(
            lab.is_remodelling || firm <= total - guarantee,
            "{name} is not kept for {}\n{log}",
            role.role
        );
    }
    for victim in round.evictions.iter().filter(|victim| victim.cause == EvictionCause::Guarantee) {
        let owner = status
            .frameworks
            .iter()
            .find(|framework| framework.id == victim.for_framework)
            .unwrap();
        let is_guaranteed = |role: &fairshard::RoleStatus| {
            owner.roles[0].is_within(&role.role)
                && role.guarantee.iter().any(|g| g.1.to_f64() > 0.0)
        };
        assert!(status.roles.iter().any(is_guaranteed), "a victim goes for no guarantee\n{log}");
    }
}

/// At rest, nothing that waits could start or evict, and a lone request that is owed has had its victims.
fn judge_rest(lab: &Lab) {
    for (framework, request) in lab.waiting() {
        let explanation = lab.allocator().explain_request(framework, &request.name).unwrap();
        let is_put_off = |reason: &Reason| match reason {
            Reason::GuaranteeAfter { .. } => lab.has_waited(&request, 25),
            Reason::WouldEvict { tasks, .. } => *tasks > 0 && lab.waiting().len() == 1,
            _ => false,
        };
        let is_idle =
            explanation.verdict == Verdict::Fits || explanation.reasons.iter().any(is_put_off);
        assert!(!is_idle, "{}: {explanation}\n{}", request.name, lab.log);
    }
}

#[test]
fn quota_by_model_keeps_its_promises() {
    let mut evictions = 0;
    for seed in seeds(60) {
        let mut lab = Lab::new(seed);
        for _ in 0..12 {
            lab.go_on();
            lab.rest(judge);
            judge_rest(&lab);
        }
        // Once tasks keep ending and nothing new comes, all that could start does.
        for _ in 0..150 {
            lab.tasks().iter().for_each(|task| lab.end("finish", task));
            lab.call(json!({"op": "advance", "seconds": 10}));
            lab.rest(judge);
            if lab.tasks().is_empty() {
                break;
            }
        }
        for (framework, request) in lab.waiting() {
            let explanation = lab.allocator().explain_request(framework, &request.name).unwrap();
            assert_eq!(
                explanation.verdict,
                Verdict::Never,
                "{}: {explanation}\n{}",
                request.name,
                lab.log
            );
        }
        let mut repeated = Replay::new(Config::default());
        for line in lab.replay.allocator_mut().take_recording().lines() {
            repeated.apply(line).expect(&lab.log);
        }
        assert!(snapshot(repeated.allocator()) == snapshot(lab.allocator()), "{}", lab.log);
        evictions += lab
            .allocator()
            .evictions()
            .filter(|past| past.cause == EvictionCause::Guarantee)
            .count();
    }
    assert!(evictions > 0 || seeds(60) != (0..60));
}
