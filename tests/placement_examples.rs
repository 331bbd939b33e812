//! Worked examples of placement rounds: fair shares, YARN's orderings, holds, preemption and
//! explanations.

use std::time::Duration;

use fairshard::{
    AgentSpec, Allocator, Config, FrameworkId, FrameworkSpec, Ordering, Placement, Quantity, Quota,
    Reason, Refuse, Request, Resources, Strategy, Verdict,
};

const ENDLESS: u64 = 1_000_000;

fn resources(text: &str) -> Resources {
    text.parse().unwrap()
}

fn ask(shape: &str, count: u64) -> Request {
    Request::new("job", resources(shape)).count(count)
}

/// Agents named `a0`, `a1` and so on.
fn cluster(config: Config, totals: &[&str]) -> Allocator {
    let mut allocator = Allocator::new(config);
    for (number, total) in totals.iter().enumerate() {
        allocator.add_agent(AgentSpec::new(format!("a{number}"), resources(total))).unwrap();
    }
    allocator
}

/// A framework that is named after its role.
fn join(allocator: &mut Allocator, role: &str) -> FrameworkId {
    allocator.add_framework(FrameworkSpec::new(role).role(role)).unwrap()
}

fn place(allocator: &mut Allocator, framework: FrameworkId, request: Request) -> Vec<Placement> {
    allocator.request(framework, request).unwrap();
    let placements = allocator.place().placements;
    allocator.check_invariants().unwrap();
    placements
}

fn running(allocator: &Allocator, framework: FrameworkId) -> usize {
    allocator.tasks(framework).unwrap().len()
}

fn limit(allocator: &mut Allocator, role: &str, limits: &str) {
    allocator.set_quota(role, Quota::default().limits(limits.parse().unwrap())).unwrap();
}

mod requests {
    use super::*;

    #[test]
    fn a_count_picks_the_lowest_devices_and_ports_and_reservations_go_first() {
        let total = "cpus:4;cpus(web):1;gpu:{u1,u2,u3,u4,u5};ports:[80-89]";
        let mut allocator = cluster(Config::default(), &[total]);
        let web = join(&mut allocator, "web");
        let mut taken =
            |request| place(&mut allocator, web, request).remove(0).resources.to_string();
        assert_eq!(
            taken(ask("cpus:2;gpu:2;ports:2", 1)),
            "cpus:1;cpus(web):1;gpu:{u1,u2};ports:[80-81]"
        );
        assert_eq!(taken(ask("gpu:{u4};ports:[85-86]", 1)), "gpu:{u4};ports:[85-86]");
        assert_eq!(taken(ask("cpus:1", 1).all_of("gpu")), "cpus:1;gpu:{u3,u5}");
    }

    #[test]
    fn sending_a_request_again_replaces_its_count_and_zero_withdraws_it() {
        let mut allocator = cluster(Config::default(), &["cpus:8"]);
        let web = join(&mut allocator, "web");
        for (count, names) in [(2, &["job.1", "job.2"][..]), (0, &[]), (1, &["job.3"])] {
            allocator.request(web, ask("cpus:1", 5)).unwrap();
            let placed = place(&mut allocator, web, ask("cpus:1", count));
            assert_eq!(Vec::from_iter(placed.iter().map(Placement::name)), names);
        }
    }

    #[test]
    fn each_strategy_chooses_its_agents() {
        let agents = |request: Request| {
            let mut allocator =
                cluster(Config::default(), &["cpus:8", "cpus:1;gpu:{u1}", "cpus:2"]);
            let web = join(&mut allocator, "web");
            let placed = place(&mut allocator, web, request);
            Vec::from_iter(placed.iter().map(|task| allocator.agent_name(task.agent).unwrap()))
                .join(" ")
        };
        assert_eq!(agents(ask("cpus:1", 4).strategy(Strategy::FirstFit)), "a0 a0 a0 a0");
        assert_eq!(agents(ask("cpus:1", 4)), "a2 a2 a0 a0");
        assert_eq!(agents(ask("cpus:1", 4).strategy(Strategy::Spread)), "a0 a1 a2 a0");
        assert_eq!(agents(ask("cpus:1", 4).max_per_agent(1)), "a2 a0 a1");
    }
}

mod shares {
    use super::*;

    /// Each row is a role with one member, its task's two amounts, and the tasks that it ends with.
    fn check(capacity: [u32; 2], weights: &[(&str, f64)], rows: &[(&str, [u32; 2], usize)]) {
        let shape = |[cpus, mem]: [u32; 2]| format!("cpus:{cpus};mem:{mem}");
        let mut allocator = cluster(Config::default(), &[&shape(capacity)]);
        weights.iter().for_each(|(role, weight)| allocator.set_weight(role, *weight).unwrap());
        let ids = Vec::from_iter(rows.iter().map(|row| join(&mut allocator, row.0)));
        for (id, row) in ids.iter().zip(rows) {
            allocator.request(*id, ask(&shape(row.1), ENDLESS)).unwrap();
        }
        let counts =
            |allocator: &Allocator| Vec::from_iter(ids.iter().map(|id| running(allocator, *id)));
        let expected = Vec::from_iter(rows.iter().map(|row| row.2));

        let _ = allocator.place();
        assert_eq!(counts(&allocator), expected, "after the first fill");
        for id in ids.iter().cycle().take(50 * ids.len()) {
            allocator.finish(allocator.tasks(*id).unwrap()[0].task).unwrap();
            let _ = allocator.place();
        }
        assert_eq!(counts(&allocator), expected, "after churn");
        allocator.check_invariants().unwrap();
    }

    #[test]
    fn dominant_shares_even_out() {
        check([9, 18], &[], &[("a", [1, 4], 3), ("b", [3, 1], 2)]);
        check([30, 30], &[], &[("a", [1, 3], 5), ("b", [1, 1], 15)]);
    }

    #[test]
    fn twice_the_weight_gets_twice_the_tasks() {
        check([12, 12], &[("a", 2.0)], &[("a", [1, 1], 8), ("b", [1, 1], 4)]);
    }

    #[test]
    fn a_role_is_not_starved_by_a_sibling_that_dominates_another_resource() {
        check([10, 10], &[], &[("a", [0, 1], 5), ("b/x", [1, 0], 10), ("b/y", [0, 1], 5)]);
    }

    #[test]
    fn a_role_is_not_starved_among_four_branches() {
        let rows = [
            ("a", [1, 0], 10),
            ("b", [1, 0], 10),
            ("c/x", [1, 0], 10),
            ("c/y", [0, 1], 15),
            ("d", [0, 1], 15),
        ];
        check([30, 30], &[], &rows);
    }
}

/// The vectors follow the formulas of Hadoop's `FifoOrderingPolicy` and `FairOrderingPolicy`.
mod yarn {
    use Ordering::{Fair, Fifo, SizeBasedFair};

    use super::*;

    /// Memory in MB, the time of adding in seconds, and the priority.
    #[derive(Clone, Copy)]
    struct App {
        used: u32,
        pending: u32,
        start: u64,
        priority: i32,
    }

    fn app(used: u32, pending: u32) -> App {
        App { used, pending, start: 0, priority: 0 }
    }

    impl App {
        fn at(self, start: u64) -> Self {
            Self { start, ..self }
        }

        fn priority(self, priority: i32) -> Self {
            Self { priority, ..self }
        }
    }

    /// One role whose applications are numbered from 1. Their names sort the other way.
    struct Queue {
        allocator: Allocator,
        apps: Vec<FrameworkId>,
    }

    impl Queue {
        fn new(ordering: Ordering, apps: &[App]) -> Self {
            let mut allocator = cluster(Config::default(), &["cpus:1"]);
            allocator.set_ordering("queue", ordering).unwrap();
            let mut queue = Self { allocator, apps: vec![FrameworkId::default(); apps.len()] };
            let mut by_start = Vec::from_iter((1..).zip(apps));
            by_start.sort_by_key(|(_, app)| app.start);
            for (number, app) in by_start {
                queue
                    .allocator
                    .advance(Duration::from_secs(app.start) - queue.allocator.now())
                    .unwrap();
                let spec = FrameworkSpec::new(format!("app{}", 9 - number)).role("queue");
                queue.apps[number - 1] =
                    queue.allocator.add_framework(spec.priority(app.priority)).unwrap();
                queue.run(number, app.used);
                queue.want(number, app.pending);
            }
            queue
        }

        fn run(&mut self, number: usize, mem: u32) {
            if mem > 0 {
                let mem = resources(&format!("mem:{mem}"));
                let agent =
                    AgentSpec::new(format!("full{}", self.allocator.agent_count()), mem.clone());
                self.allocator.add_agent(agent.used(self.apps[number - 1], "queue", mem)).unwrap();
            }
        }

        fn want(&mut self, number: usize, mem: u32) {
            self.allocator
                .request(self.apps[number - 1], ask("mem:1024", (mem / 1024).into()))
                .unwrap();
        }

        /// Who is offered the one free agent, as each declines it in turn.
        fn order(&mut self) -> Vec<usize> {
            let mut order = Vec::new();
            while let Some(offer) = self.allocator.allocate().offers.pop() {
                order.push(self.apps.iter().position(|id| *id == offer.framework).unwrap() + 1);
                self.allocator.decline(offer.id, Refuse::MAX).unwrap();
            }
            self.apps.iter().for_each(|id| self.allocator.revive(*id).unwrap());
            self.allocator.check_invariants().unwrap();
            order
        }

        /// Who gets the one task that there is room for.
        fn first_placed(&mut self) -> usize {
            self.allocator.add_agent(AgentSpec::new("room", resources("mem:1024"))).unwrap();
            let placed = self.allocator.place().placements;
            assert_eq!(placed.len(), 1);
            self.apps.iter().position(|id| *id == placed[0].framework).unwrap() + 1
        }
    }

    #[track_caller]
    fn check(ordering: Ordering, apps: &[App], order: &[usize]) {
        let mut queue = Queue::new(ordering, apps);
        assert_eq!(queue.order(), order, "offers");
        if let Some(first) = order.iter().find(|number| apps[*number - 1].pending > 0) {
            assert_eq!(queue.first_placed(), *first, "placement");
        }
    }

    #[test]
    fn fifo_goes_by_priority_and_then_by_order_of_adding() {
        check(Fifo, &[app(0, 0); 3], &[1, 2, 3]);
        check(Fifo, &[app(0, 0), app(0, 0).priority(1)], &[2, 1]);
        check(Fifo, &[app(0, 1024), app(4096, 1024).priority(1)], &[2, 1]);
    }

    #[test]
    fn fair_goes_by_memory_used_and_follows_its_changes() {
        let mut queue = Queue::new(Fair, &[app(3, 0), app(2, 0), app(1, 0)]);
        assert_eq!(queue.order(), [3, 2, 1]);
        queue.run(2, 4);
        assert_eq!(queue.order(), [3, 1, 2]);
        check(Fair, &[app(1024, 8192), app(0, 0)], &[2, 1]);
    }

    #[test]
    fn fair_ignores_priority() {
        check(Fair, &[app(2048, 0).priority(9), app(1024, 0)], &[2, 1]);
    }

    #[test]
    fn fair_breaks_ties_by_time_of_adding_and_then_by_having_any_demand() {
        check(Fair, &[app(0, 0), app(0, 8192)], &[2, 1]);
        check(Fair, &[app(0, 4096), app(0, 12288)], &[1, 2]);
        check(Fair, &[app(0, 0).at(5), app(0, 8192).at(10)], &[1, 2]);
        check(Fair, &[app(1024, 0), app(1024, 8192)], &[1, 2]);
    }

    #[test]
    fn size_based_fair_lets_a_large_job_hold_more() {
        check(SizeBasedFair, &[app(4096, 4096), app(4096, 4096)], &[1, 2]);
        check(SizeBasedFair, &[app(4096, 4096), app(5120, 5120)], &[1, 2]);
        check(SizeBasedFair, &[app(4096, 4096), app(5120, 102_400)], &[2, 1]);
        check(SizeBasedFair, &[app(4096, 4096), app(8192, 8192)], &[1, 2]);
    }

    #[test]
    fn size_based_fair_re_sorts_as_soon_as_demand_passes_the_crossover() {
        let (before, after) = (app(5120, 72_704), app(5120, 73_728));
        check(SizeBasedFair, &[app(4096, 4096), before], &[1, 2]);
        check(SizeBasedFair, &[app(4096, 4096), after], &[2, 1]);

        let mut queue = Queue::new(SizeBasedFair, &[app(4096, 4096), before]);
        assert_eq!(queue.order(), [1, 2]);
        queue.want(2, after.pending);
        assert_eq!(queue.order(), [2, 1]);
    }

    #[test]
    fn size_based_fair_puts_an_idle_job_first_in_a_total_order() {
        check(SizeBasedFair, &[app(0, 0).at(10), app(0, 0).at(5)], &[2, 1]);
        check(
            SizeBasedFair,
            &[app(4096, 4096).at(1), app(0, 0).at(2), app(1024, 0).at(3)],
            &[2, 3, 1],
        );

        let mut queue = Queue::new(SizeBasedFair, &[app(1024, 0), app(0, 0)]);
        assert_eq!(queue.order(), [2, 1]);
        queue.want(2, 1024);
        assert_eq!(queue.order(), [2, 1]);
    }
}

mod holds {
    use super::*;

    /// The second at which an 8-GPU gang starts, if it does in ten minutes, against a stream of
    /// 60-second tasks that end `stagger` seconds apart. It is asked for at second 100.
    fn gang_start(config: Config, stagger: u64) -> Option<u64> {
        let mut allocator = cluster(config, &["gpu:{u1,u2,u3,u4,u5,u6,u7,u8}"]);
        let (stream, trainer) = (join(&mut allocator, "stream"), join(&mut allocator, "trainer"));
        let mut ends = Vec::new();
        for second in 0..700 {
            for (_, task) in ends.extract_if(.., |(end, _)| *end == second) {
                allocator.finish(task).unwrap();
            }
            let due = (0..8).filter(|task| task * stagger == second).count() as u64;
            if due > 0 {
                let count = if second == 7 * stagger { ENDLESS } else { due };
                allocator.request(stream, ask("gpu:1", count)).unwrap();
            }
            if second == 100 {
                allocator.request(trainer, ask("gpu:1", 8).gang()).unwrap();
            }
            let placed = allocator.place().placements;
            if placed.iter().any(|task| task.framework == trainer) {
                assert_eq!(running(&allocator, trainer), 8);
                return Some(second);
            }
            ends.extend(placed.iter().map(|task| (second + 60, task.task)));
            allocator.advance(Duration::from_secs(1)).unwrap();
        }
        None
    }

    #[test]
    fn a_hold_lets_a_gang_start_against_an_endless_stream_of_small_tasks() {
        assert_eq!(gang_start(Config::default(), 7), None);
        for (wait, stagger) in [(0, 7), (30, 7), (200, 7), (0, 0), (10, 0), (30, 0), (10, 2)] {
            let config = Config::default().hold_after(Duration::from_secs(wait));
            let start = gang_start(config, stagger).unwrap();
            // The stream has the one booking until its next task starts.
            assert!(start <= 100 + wait + 60 + 60, "at {start}, with hold_after {wait}");
        }
    }

    fn first_come_first_served() -> (Allocator, [FrameworkId; 3]) {
        let config = Config::default().ordering(Ordering::Fifo).hold_after(Duration::ZERO);
        let mut allocator = cluster(config, &["cpus:1"; 4]);
        let ids =
            ["c", "b", "a"].map(|name| allocator.add_framework(FrameworkSpec::new(name)).unwrap());
        (allocator, ids)
    }

    #[test]
    fn fifo_with_an_immediate_hold_lets_nothing_overtake() {
        let (mut allocator, [first, second, third]) = first_come_first_served();
        let started = place(&mut allocator, first, ask("cpus:1", 2).gang());
        assert_eq!(place(&mut allocator, second, ask("cpus:1", 3).gang()), []);
        assert_eq!(place(&mut allocator, third, ask("cpus:1", 1)), []);
        assert_eq!(allocator.allocate().offers, []);

        started.iter().for_each(|task| allocator.finish(task.task).unwrap());
        let order = Vec::from_iter(allocator.place().placements.iter().map(|task| task.framework));
        assert_eq!(order, [second, second, second, third]);
    }

    #[test]
    fn a_gang_that_can_never_fit_says_so_and_holds_nothing() {
        let (mut allocator, [first, second, _]) = first_come_first_served();
        assert_eq!(place(&mut allocator, first, ask("cpus:1", 5).gang()), []);
        assert_eq!(allocator.explain_request(first, "job").unwrap().verdict, Verdict::Never);
        assert_eq!(place(&mut allocator, second, ask("cpus:1", 4)).len(), 4);
    }

    #[test]
    fn a_request_that_a_limit_stops_holds_nothing() {
        let mut allocator = cluster(Config::default().hold_after(Duration::ZERO), &["cpus:4"]);
        let (capped, other) = (join(&mut allocator, "capped"), join(&mut allocator, "other"));
        limit(&mut allocator, "capped", "cpus:2");
        assert_eq!(place(&mut allocator, capped, ask("cpus:1", 3)).len(), 2);
        assert_eq!(place(&mut allocator, other, ask("cpus:1", 2)).len(), 2);
    }
}

mod preemption {
    use super::*;

    /// Runs a round that only names victims, and finishes them.
    fn evict(allocator: &mut Allocator) -> Vec<Placement> {
        let round = allocator.place();
        assert_eq!(round.placements, []);
        assert_eq!(allocator.place().evictions, [], "victims are named once");
        let victims = Vec::from_iter(round.evictions.into_iter().map(|eviction| eviction.task));
        victims.iter().for_each(|victim| allocator.finish(victim.task).unwrap());
        victims
    }

    fn assert_at_rest(allocator: &mut Allocator) {
        for _ in 0..5 {
            let round = allocator.place();
            assert_eq!((round.placements, round.evictions), (vec![], vec![]));
            allocator.advance(Duration::from_secs(60)).unwrap();
        }
        allocator.check_invariants().unwrap();
    }

    #[test]
    fn two_gangs_of_four_go_for_an_equal_and_do_not_come_back() {
        for agents in [&["cpus:8"][..], &["cpus:2"; 4], &["cpus:1"; 8]] {
            let mut allocator = cluster(Config::default().preemption(true), agents);
            let (a, b) = (join(&mut allocator, "a"), join(&mut allocator, "b"));
            let gang =
                |name: &str| Request::new(name, resources("cpus:1")).count(2).gang().preemptible();
            for name in ["g1", "g2", "g3", "g4"] {
                assert_eq!(place(&mut allocator, a, gang(name)).len(), 2);
            }
            allocator.request(b, ask("cpus:1", 4).preemptible()).unwrap();
            let mut gangs =
                Vec::from_iter(evict(&mut allocator).into_iter().map(|victim| victim.request));
            gangs.sort();
            assert!(matches!(&gangs[..], [w, x, y, z] if w == x && y == z), "{gangs:?}");

            gangs.iter().for_each(|name| allocator.request(a, gang(name)).unwrap());
            assert_eq!(allocator.place().evictions, []);
            assert_eq!([running(&allocator, a), running(&allocator, b)], [4, 4]);
            assert_at_rest(&mut allocator);
        }
    }

    #[test]
    fn an_idle_guarantee_is_lent_and_taken_back() {
        for agents in [&["cpus:10"][..], &["cpus:32"], &["cpus:1"; 16]] {
            let mut allocator = cluster(Config::default().preemption(true), agents);
            limit(&mut allocator, "eng", "cpus:10");
            allocator
                .set_quota("eng/a", Quota::default().guarantees("cpus:6".parse().unwrap()))
                .unwrap();
            let (a, b) = (join(&mut allocator, "eng/a"), join(&mut allocator, "eng/b"));
            assert_eq!(place(&mut allocator, b, ask("cpus:1", ENDLESS).preemptible()).len(), 10);

            allocator.request(a, ask("cpus:1", ENDLESS)).unwrap();
            assert_eq!(evict(&mut allocator).len(), 6);
            assert_eq!(allocator.place().evictions, []);
            assert_eq!([running(&allocator, a), running(&allocator, b)], [6, 4]);
            assert_at_rest(&mut allocator);
        }
    }
}

mod explanations {
    use super::*;

    #[test]
    fn a_binding_limit_names_the_ancestor_the_resource_and_what_is_missing() {
        let mut allocator = cluster(Config::default(), &["gpus:16"]);
        limit(&mut allocator, "eng", "gpus:8");
        let (a, b) = (join(&mut allocator, "eng/a"), join(&mut allocator, "eng/b"));
        assert_eq!(place(&mut allocator, a, ask("gpus:6", 1)).len(), 1);
        assert_eq!(place(&mut allocator, b, ask("gpus:4", 1)), []);

        let explanation = allocator.explain_request(b, "job").unwrap();
        assert_eq!(explanation.verdict, Verdict::NotNow);
        let [Reason::Limit { role, resource, missing, .. }] = &explanation.reasons[..] else {
            panic!("{explanation:?}");
        };
        assert_eq!((role.as_str(), &**resource, *missing), ("eng", "gpus", 2.into()));
        assert!(["eng ", "gpus", " 2 "].iter().all(|part| explanation.to_string().contains(part)));
    }

    #[test]
    fn scattered_room_is_told_from_too_little_room() {
        let mut allocator = cluster(Config::default(), &["gpu:{u1,u2,u3,u4,u5,u6,u7,u8}"; 3]);
        let ml = join(&mut allocator, "ml");
        for used in ["gpu:7", "gpu:6", "gpu:7"] {
            assert_eq!(place(&mut allocator, ml, ask(used, 1)).len(), 1);
        }
        assert_eq!(place(&mut allocator, ml, ask("gpu:4", 1)), []);

        let explanation = allocator.explain_request(ml, "job").unwrap();
        assert_eq!(explanation.verdict, Verdict::NotNow);
        let [Reason::TooLittle { agents: 3, resource, wanted, free, most, .. }] =
            &explanation.reasons[..]
        else {
            panic!("{explanation:?}");
        };
        assert_eq!((&**resource, [*wanted, *free, *most]), ("gpu", [4, 4, 2].map(Quantity::from)));

        allocator.request(ml, ask("gpu:9", 1)).unwrap();
        assert_eq!(allocator.explain_request(ml, "job").unwrap().verdict, Verdict::Never);
    }
}
