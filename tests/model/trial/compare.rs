//! Compares what the engine returns and reports with what the reference expects.

use fairshard::{Allocator, Lost, Offer, OfferRound, PlacementRound, Verdict};

use super::Trial;
use super::call::{AgentNo, FrameworkNo, TaskNo};
use super::reference::{self, Outcome, Placed, Purpose};

fn number<T: PartialEq>(ids: &[T], id: T) -> usize {
    ids.iter().position(|known| *known == id).expect("the engine has given this id out")
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

impl Trial {
    /// Returns the engine's offers in the reference's order.
    fn pair<'a>(&self, offers: &'a [Offer], expected: &[reference::Offer]) -> Vec<&'a Offer> {
        let key = |offer: &Offer| {
            let framework = FrameworkNo(number(&self.ids.frameworks, offer.framework));
            (AgentNo(number(&self.ids.agents, offer.agent)), framework, offer.role.to_string())
        };
        let mut offers: Vec<_> = offers.iter().collect();
        offers.sort_by_cached_key(|offer| key(offer));
        let actual: Vec<_> =
            offers.iter().map(|offer| (key(offer), offer.resources.clone())).collect();
        let wanted = expected
            .iter()
            .map(|o| ((o.agent, o.member.0, o.member.1.to_string()), o.bag.to_resources()));
        let wanted: Vec<_> = wanted.collect();
        for index in 0..actual.len().max(wanted.len()) {
            assert_eq!(
                actual.get(index),
                wanted.get(index),
                "the engine's offer {index}, and the reference's"
            );
        }
        offers
    }

    fn check_same_offers<'a>(
        &self,
        what: &str,
        offers: &[Offer],
        expected: impl IntoIterator<Item = &'a reference::Offer>,
    ) {
        let expected = expected.into_iter().map(|offer| self.ids.offers[offer.number.0]);
        assert_eq!(sorted(offers.iter().map(|offer| offer.id)), sorted(expected), "{what} offers");
    }

    pub(super) fn check_offers(&mut self, round: &OfferRound, expected: &Outcome) {
        assert_eq!(round.number, self.reference.rounds);
        assert!(
            round.offers.is_sorted_by_key(|offer| offer.agent),
            "offers come in the order of agents"
        );
        let offers = self.pair(&round.offers, &expected.offers);
        self.ids.offers.extend(offers.iter().map(|offer| offer.id));
        self.check_same_offers("rescinded", &round.rescinded, &expected.ended_offers);

        let mut inverse: Vec<_> =
            round.inverse_offers.iter().map(|o| (o.agent, o.framework, o.maintenance)).collect();
        inverse.sort_by_key(|(agent, framework, _)| (*agent, *framework));
        let wanted = expected
            .inverse_offers
            .iter()
            .map(|(a, f, window)| (self.ids.agents[a.0], self.ids.frameworks[f.0], *window));
        assert_eq!(inverse, Vec::from_iter(wanted), "inverse offers");
    }

    pub(super) fn check_lost(&self, lost: &Lost, expected: &Outcome) {
        self.check_same_offers("lost", &lost.offers, &expected.ended_offers);
        assert!(
            lost.tasks
                .iter()
                .map(|task| task.task)
                .eq(expected.lost_tasks.iter().map(|task| self.ids.tasks[task.0]))
        );
    }

    pub(super) fn check_placements(&mut self, round: &PlacementRound) {
        let placed = round.placements.iter().map(|task| Placed {
            framework: FrameworkNo(number(&self.ids.frameworks, task.framework)),
            request: &task.request,
            agent: AgentNo(number(&self.ids.agents, task.agent)),
            resources: &task.resources,
        });
        self.reference.follow(&Vec::from_iter(placed));
        assert_eq!(round.number, self.reference.rounds);
        self.ids.tasks.extend(round.placements.iter().map(|task| task.task));
        let victims =
            round.evictions.iter().map(|victim| TaskNo(number(&self.ids.tasks, victim.task.task)));
        self.reference.mark_victims(&Vec::from_iter(victims), round.placements.len());
    }

    /// Every engine gives the same explanation, and its verdict agrees with the reference.
    pub(super) fn check_explanations(&self) {
        let (state, empty) = (&self.reference, self.reference.emptied());
        let (ledger, empty_ledger) = (state.task_ledger(), empty.task_ledger());
        for (framework, ask) in state.waiting() {
            let explain = |engine: &Allocator| {
                engine.explain_request(self.ids.frameworks[framework.0], ask.name).unwrap()
            };
            let explanation = explain(&self.engines[0]);
            self.engines[1..].iter().for_each(|engine| assert_eq!(explain(engine), explanation));
            let about = format!("{} of {framework:?}: {explanation}", ask.name);
            let says_fits = explanation.verdict == Verdict::Fits;
            assert!(says_fits || !explanation.reasons.is_empty(), "no reason: {about}");
            if !state.settings.preemption {
                assert_eq!(says_fits, state.seats(framework, ask, &ledger).is_some(), "{about}");
            }
            if explanation.verdict == Verdict::Never {
                let seats = empty.seats(framework, ask, &empty_ledger);
                assert!(seats.is_none(), "would fit: {about}");
            }
        }
    }

    /// What is free, who holds and wants what, and each role's usage.
    pub(super) fn check_state(&self) {
        let (state, engine) = (&self.reference, self.engines.last().unwrap());
        assert!(
            engine
                .agents()
                .map(|agent| agent.0)
                .eq(state.agents.keys().map(|agent| self.ids.agents[agent.0]))
        );
        for (number, agent) in &state.agents {
            let actual = engine.agent(self.ids.agents[number.0]).unwrap();
            assert_eq!(
                (actual.total, &actual.free),
                (&agent.machine.total.to_resources(), &agent.free().to_resources()),
                "{number:?}"
            );
            let answers = engine
                .inverse_answers(actual.id)
                .unwrap()
                .into_iter()
                .map(|a| (a.framework, (a.accepted, a.at)));
            let wanted = agent
                .notices
                .iter()
                .filter_map(|(f, notice)| Some((self.ids.frameworks[f.0], notice.answer?)));
            assert_eq!(sorted(answers), sorted(wanted), "inverse answers on {number:?}");
        }
        let status = engine.status();
        assert_eq!(status, self.engines[0].status());
        assert_eq!(status.frameworks.len(), state.frameworks.len());
        for (actual, (number, framework)) in status.frameworks.iter().zip(&state.frameworks) {
            let offers = state.offers().filter(|offer| offer.member.0 == *number);
            self.check_same_offers("open", &engine.offers(actual.id).unwrap(), offers);
            let tasks = state.tasks().filter(|(_, task)| task.member.0 == *number);
            let tasks = sorted(tasks.map(|(task, _)| self.ids.tasks[task.0]));
            assert_eq!(
                Vec::from_iter(engine.tasks(actual.id).unwrap().iter().map(|task| task.task)),
                tasks
            );
            assert_eq!(
                actual.waiting_tasks,
                framework.requests.iter().map(|ask| ask.count).sum::<u64>()
            );
        }
        let usage = state.usage(Purpose::Placement);
        for role in super::values::ROLES {
            let Some(actual) = status.roles.iter().find(|listed| listed.role.as_str() == role)
            else {
                continue;
            };
            for name in ["cpus", "mem", "disk", "gpus", "gpu"] {
                let amount = actual.usage.get(name).unwrap_or_default().thousandths();
                assert_eq!(amount, usage.of_role(role, name), "{name} used by {role}");
            }
        }
    }
}
