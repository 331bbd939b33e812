//! Worked examples of bookings among guarantees: three nodes, and a guarantee of one for each team.

use std::time::Duration;

use fairshard::{
    AgentSpec, Allocator, Config, FrameworkId, FrameworkSpec, Placement, Quota, Request, Verdict,
};

fn cluster() -> (Allocator, [FrameworkId; 3]) {
    let config = Config::default().preemption(true).bookings(2).hold_after(Duration::ZERO);
    let mut allocator = Allocator::new(config);
    let teams = ["a", "b", "c"].map(|name| {
        allocator.add_agent(AgentSpec::new(name, "gpu:8".parse().unwrap())).unwrap();
        allocator.set_quota(name, Quota::default().guarantees("gpu:8".parse().unwrap())).unwrap();
        allocator.add_framework(FrameworkSpec::new(name).role(name)).unwrap()
    });
    (allocator, teams)
}

fn job(name: &str, gpus: u32) -> Request {
    Request::new(name, format!("gpu:{gpus}").parse().unwrap()).duration(Duration::from_secs(100))
}

fn names(tasks: &[Placement]) -> Vec<String> {
    tasks.iter().map(Placement::name).collect()
}

#[test]
fn an_owed_request_gets_free_room_before_a_borrower_that_has_booked_it() {
    let (mut allocator, [a, b, _]) = cluster();
    allocator.request(a, job("sweep", 8).count(4).preemptible()).unwrap();
    let running = allocator.place().placements;
    allocator.finish(running[2].task).unwrap();
    allocator.request(b, job("train", 8)).unwrap();
    let round = allocator.place();
    assert_eq!((names(&round.placements), round.evictions), (vec!["train.1".into()], vec![]));

    allocator.finish(running[1].task).unwrap();
    assert_eq!(names(&allocator.place().placements), ["sweep.4"]);
}

#[test]
fn a_request_that_only_guarantees_hold_back_books_no_idle_room() {
    let (mut allocator, [a, b, _]) = cluster();
    allocator.request(a, job("notebook", 1)).unwrap();
    allocator.request(a, job("train", 8)).unwrap();
    assert_eq!(names(&allocator.place().placements), ["notebook.1"]);
    assert_eq!(allocator.explain_request(a, "train").unwrap().starts_at, None);
    allocator.request(b, job("sweep", 8).count(2).preemptible()).unwrap();
    assert_eq!(names(&allocator.place().placements), ["sweep.1", "sweep.2"]);
}

#[test]
fn no_time_is_told_to_a_request_that_guarantees_would_still_hold_back() {
    let (mut allocator, [a, b, _]) = cluster();
    allocator.request(a, Request::new("notebook", "gpu:1".parse().unwrap())).unwrap();
    allocator.request(b, job("sweep", 8).count(2).preemptible()).unwrap();
    let sweep = allocator.place().placements.pop().unwrap();
    allocator.request(a, job("train", 8)).unwrap();
    assert_eq!(allocator.place().placements, []);
    assert_eq!(allocator.explain_request(a, "train").unwrap().starts_at, None);

    allocator.finish(sweep.task).unwrap();
    allocator.request(b, job("sweep", 8).preemptible()).unwrap();
    assert_eq!(names(&allocator.place().placements), ["sweep.3"]);
}

#[test]
fn only_preemptible_work_can_ever_borrow_the_guarantees_of_others() {
    let (mut allocator, [a, ..]) = cluster();
    let gang = job("train", 8).count(2).gang();
    for (request, verdict) in [(gang.clone(), Verdict::Never), (gang.preemptible(), Verdict::Fits)]
    {
        allocator.request(a, request).unwrap();
        assert_eq!(allocator.explain_request(a, "train").unwrap().verdict, verdict);
    }
}
