//! Adopting tasks and amending requests through a handle.

use fairshard::service::Error;
use fairshard::{Adoption, ErrorKind, Request};

use super::*;

fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> ErrorKind {
    match result {
        Err(Error::Refused(error)) => error.kind(),
        other => panic!("{other:?} is not a refusal"),
    }
}

fn names(tasks: &[Placement]) -> Vec<String> {
    tasks.iter().map(Placement::name).collect()
}

#[test]
fn an_adopted_task_takes_its_room_and_its_number_and_is_not_sent_as_a_placement() {
    let (_service, handle) = start(Config::default(), requests_only());
    let mut stream = join(&handle, "f");
    let (id, agent) = (stream.framework(), handle.agent_id("a").unwrap());
    let adopted = handle.adopt(id, Adoption::new("web.7", agent, cpus(2))).unwrap();
    handle.request(id, Request::new("web", cpus(2)).count(2)).unwrap();
    handle.run_round().unwrap();
    assert_eq!(names(&next_tasks(&mut stream)), ["web.8"]);
    let one_more = Adoption::new("db.1", agent, cpus(1));
    assert_eq!(refusal(handle.adopt(id, one_more)), ErrorKind::Insufficient);

    handle.finish(adopted).unwrap();
    handle.run_round().unwrap();
    assert_eq!(names(&next_tasks(&mut stream)), ["web.9"]);
}

#[test]
fn an_adopted_task_outlives_a_dropped_stream_and_is_lost_with_its_agent() {
    let (_service, handle) = start(Config::default(), requests_only());
    let (id, agent) = (join(&handle, "f").framework(), handle.agent_id("a").unwrap());
    let adopted = handle.adopt(id, Adoption::new("web.1", agent, cpus(2))).unwrap();
    handle.run_round().unwrap();

    let mut stream = handle.subscribe(id).unwrap();
    assert_eq!(stream.try_recv(), Ok(None));
    handle.remove_agent(agent).unwrap();
    assert!(matches!(next(&mut stream), Event::Lost(tasks) if tasks[0].task == adopted));
}

#[test]
fn an_amendment_brings_a_round_and_starts_no_task_twice() {
    let config = Config::default().allocation_interval(HOUR);
    let (_service, handle) = start(config, requests_only().paused(false));
    let mut stream = join(&handle, "f");
    let id = stream.framework();
    handle.request(id, Request::new("web", cpus(3)).count(2)).unwrap();
    assert_eq!(names(&next_tasks(&mut stream)), ["web.1"]);

    handle.amend(id, "web", |request| request.resources(cpus(1))).unwrap();
    let tasks = next_tasks(&mut stream);
    assert_eq!((names(&tasks), &tasks[0].resources), (vec!["web.2".into()], &cpus(1)));
    assert_eq!(handle.call(move |allocator| allocator.requests(id)).unwrap().unwrap(), []);
}

#[test]
fn an_amendment_that_is_refused_or_panics_changes_nothing() {
    let (_service, handle) = start(Config::default(), requests_only());
    let id = join(&handle, "f").framework();
    handle.request(id, Request::new("web", cpus(1))).unwrap();
    let requests = || handle.call(move |allocator| allocator.requests(id)).unwrap().unwrap();
    let before = requests();

    assert_eq!(refusal(handle.amend(id, "db", |request| request)), ErrorKind::NotFound);
    assert_eq!(refusal(handle.amend(id, "web", |request| request.count(9))), ErrorKind::Invalid);
    assert!(matches!(handle.amend(id, "web", |_| panic!("careless")), Err(Error::Panicked(_))));
    assert_eq!(requests(), before);
}
