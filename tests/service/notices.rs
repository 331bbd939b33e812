//! The bad news that streams carry: victims, failed devices, broken gangs and withdrawn requests.

use fairshard::{Eviction, EvictionCause, Quota, Request};

use super::*;

fn preempting() -> (Service, Handle) {
    start(Config::default().preemption(true), requests_only())
}

/// Fills agent `a` with one preemptible task of a new framework in the role `batch`.
fn fill(handle: &Handle) -> (Stream, Placement) {
    let mut stream = handle.add_framework(FrameworkSpec::new("f").role("batch")).unwrap();
    handle.request(stream.framework(), Request::new("job", cpus(4)).preemptible()).unwrap();
    handle.run_round().unwrap();
    let task = next_tasks(&mut stream).remove(0);
    (stream, task)
}

/// Adds a framework that is guaranteed all of agent `a`, and has it ask for that.
fn reclaim(handle: &Handle) -> Stream {
    let quota = Quota::default().guarantees("cpus:4".parse().unwrap());
    handle.call(|allocator| allocator.set_quota("prod", quota)).unwrap().unwrap();
    let stream = handle.add_framework(FrameworkSpec::new("g").role("prod")).unwrap();
    handle.request(stream.framework(), Request::new("web", cpus(4))).unwrap();
    handle.run_round().unwrap();
    stream
}

fn next_evictions(stream: &mut Stream) -> Vec<Eviction> {
    match next(stream) {
        Event::Evictions(evictions) => evictions,
        other => panic!("{other:?} is not evictions"),
    }
}

/// Runs a gang with one task on agent `a` and one on `b`.
fn run_gang(handle: &Handle) -> (Stream, Vec<Placement>) {
    handle.add_agent(agent("b")).unwrap();
    let mut stream = join(handle, "f");
    handle.request(stream.framework(), Request::new("train", cpus(4)).count(2).gang()).unwrap();
    handle.run_round().unwrap();
    let tasks = next_tasks(&mut stream);
    (stream, tasks)
}

#[track_caller]
fn assert_gang_is_left_with(stream: &mut Stream, tasks: &[Placement]) {
    let Event::BrokenGangs(gangs) = next(stream) else { panic!("no broken gangs") };
    let [gang] = &gangs[..] else { panic!("{gangs:?} is not one gang") };
    assert_eq!((&*gang.request, gang.minimum, &gang.tasks[..]), ("train", 2, tasks));
}

#[test]
fn a_victim_hears_why_and_for_whom_and_its_room_goes_to_that_request() {
    let (_service, handle) = preempting();
    let (mut victim, task) = fill(&handle);
    let mut owed = reclaim(&handle);

    let [eviction] = &next_evictions(&mut victim)[..] else { panic!("not one eviction") };
    assert_eq!((&eviction.task, eviction.cause), (&task, EvictionCause::Guarantee));
    assert_eq!((eviction.for_framework, &*eviction.for_request), (owed.framework(), "web"));
    assert_eq!((victim.try_recv(), owed.try_recv()), (Ok(None), Ok(None)));

    handle.finish(task.task).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_tasks(&mut owed)[0].name(), "web.1");
}

#[test]
fn an_eviction_for_a_fair_share_says_so() {
    let (_service, handle) = preempting();
    let [mut first, second] = ["f", "g"].map(|name| join(&handle, name));
    handle.request(first.framework(), Request::new("job", cpus(2)).count(2).preemptible()).unwrap();
    handle.run_round().unwrap();
    assert_eq!(next_tasks(&mut first).len(), 2);
    handle.request(second.framework(), Request::new("web", cpus(2))).unwrap();
    handle.run_round().unwrap();

    let [eviction] = &next_evictions(&mut first)[..] else { panic!("not one eviction") };
    assert_eq!(
        (eviction.cause, eviction.for_framework),
        (EvictionCause::Share, second.framework())
    );
}

#[test]
fn an_unread_eviction_waits_for_the_next_stream() {
    let (_service, handle) = preempting();
    let (victim, task) = fill(&handle);
    let _owed = reclaim(&handle);
    drop(victim);
    handle.run_round().unwrap();

    let mut victim = handle.subscribe(task.framework).unwrap();
    assert_eq!(next_evictions(&mut victim)[0].task, task);
}

#[test]
fn a_victim_whose_placement_was_never_read_is_only_lost() {
    let (_service, handle) = preempting();
    let id = {
        let victim = join(&handle, "f");
        handle.request(victim.framework(), Request::new("job", cpus(4)).preemptible()).unwrap();
        handle.run_round().unwrap();
        drop(reclaim(&handle));
        victim.framework()
    };
    assert_eq!(handle.view().status.counters.tasks_preempted, 1);

    let mut victim = handle.subscribe(id).unwrap();
    assert!(matches!(next(&mut victim), Event::Lost(tasks) if tasks[0].name() == "job.1"));
    assert_eq!(victim.try_recv(), Ok(None));
}

#[test]
fn a_removed_agent_reports_the_lost_task_and_then_its_broken_gang() {
    let (_service, handle) = preempting();
    let (mut stream, tasks) = run_gang(&handle);
    handle.remove_agent(tasks[0].agent).unwrap();
    assert_eq!(next(&mut stream), Event::Lost(tasks[..1].into()));
    assert_gang_is_left_with(&mut stream, &tasks[1..]);
}

#[test]
fn a_shrunken_agent_reports_the_task_that_it_hits_which_stays_charged() {
    let (_service, handle) = preempting();
    let (mut stream, tasks) = run_gang(&handle);
    let (id, agent) = (stream.framework(), tasks[0].agent);
    handle.call(move |allocator| allocator.resize_agent(agent, cpus(2))).unwrap().unwrap();
    assert_eq!(next(&mut stream), Event::Disrupted(tasks[..1].into()));
    assert_gang_is_left_with(&mut stream, &tasks[1..]);
    assert_eq!(handle.call(move |allocator| allocator.tasks(id)).unwrap().unwrap(), tasks);
}

/// Has the framework `f` leave the role in which its request `late` waits.
fn leave_role_with_a_request(handle: &Handle, stream: &Stream) {
    let (id, spec) = (stream.framework(), FrameworkSpec::new("f").role("other"));
    handle.request(id, Request::new("late", cpus(1)).count(3)).unwrap();
    handle.call(move |allocator| allocator.update_framework(id, spec)).unwrap().unwrap();
}

#[test]
fn leaving_a_role_reports_the_requests_that_waited_in_it() {
    let (_service, handle) = preempting();
    let mut stream = join(&handle, "f");
    leave_role_with_a_request(&handle, &stream);
    let Event::Withdrawn(requests) = next(&mut stream) else { panic!("nothing is withdrawn") };
    assert_eq!(Vec::from_iter(requests.iter().map(|r| (&*r.name, r.wanted))), [("late", 3)]);
}

#[test]
fn raising_a_waiting_requests_priority_evicts_a_lower_task_of_its_role() {
    let (_service, handle) = preempting();
    let (mut stream, task) = fill(&handle);
    let id = stream.framework();
    handle.request(id, Request::new("urgent", cpus(4))).unwrap();
    handle.run_round().unwrap();
    assert_eq!(stream.try_recv(), Ok(None));

    handle.amend(id, "urgent", |request| request.priority(1)).unwrap();
    handle.run_round().unwrap();
    let [eviction] = &next_evictions(&mut stream)[..] else { panic!("not one eviction") };
    assert_eq!((&eviction.task, eviction.cause), (&task, EvictionCause::Priority));
}
