//! Worked examples of preemption, for rules that seeded runs seldom reach.

#[test]
fn sparing_one_victim_gives_back_the_protection_that_it_took_from_another() {
    let log = r#"{"op":"configure","preemption":true}
        {"op":"add_agent","agent":"n","resources":"cpus:6;mem:3"}
        {"op":"add_framework","framework":"f","roles":["a"]}
        {"op":"set_quota","role":"a","guarantees":"cpus:1;mem:3"}
        {"op":"adopt","framework":"f","task":"covered.1","agent":"n","resources":"mem:2","preemptible":true}
        {"op":"adopt","framework":"f","task":"borrowed.1","agent":"n","resources":"cpus:2;mem:1","preemptible":true}
        {"op":"request","framework":"f","request":"high","resources":"cpus:1;mem:2","priority":1}"#;
    let mut replay = fairshard::log::Replay::new(fairshard::Config::default());
    log.lines().for_each(|line| _ = replay.apply(line).unwrap());
    // Only `covered.1` would have to go, and with `borrowed.1` there the role could not cover `high`.
    assert_eq!(replay.into_allocator().place().evictions, []);
}

#[test]
fn the_higher_priority_is_owed_the_room_that_a_victim_still_holds() {
    let log = r#"{"op":"configure","preemption":true}
        {"op":"add_agent","agent":"n","resources":"cpus:3;mem:5"}
        {"op":"add_framework","framework":"f","roles":["a"]}
        {"op":"set_quota","role":"a","guarantees":"cpus:3;mem:3"}
        {"op":"request","framework":"f","request":"low","resources":"cpus:3;mem:2","count":2,"preemptible":true}
        {"op":"place"}
        {"op":"request","framework":"f","request":"high","resources":"cpus:2","priority":1}
        {"op":"place"}
        {"op":"add_framework","framework":"g","roles":["b"]}
        {"op":"adopt","framework":"g","task":"newcomer.1","agent":"n","resources":"mem:1"}
        {"op":"place"}
        {"op":"finish","framework":"f","task":"low.1"}"#;
    let mut replay = fairshard::log::Replay::new(fairshard::Config::default());
    log.lines().for_each(|line| _ = replay.apply(line).unwrap());
    let started = replay.into_allocator().place().placements;
    assert_eq!(Vec::from_iter(started.iter().map(|task| task.name())), ["high.1"]);
}
