//! Guards on memory and on the number of allocations. They count, and never time.

#[path = "../src/cli/workloads/cycles.rs"]
#[allow(dead_code, reason = "the times are not read here")]
mod workloads;

use std::ops::Range;
use std::sync::RwLock;
use std::time::Duration;

use allocation_counter::measure;
use fairshard::{
    AgentSpec, Allocator, Config, Constraint, Constraints, Field, FrameworkSpec, Limits,
    Quantities, Quota, Refuse, Request, Reservation, Resource, Resources, Result, Role,
};
use workloads::{Answers, Cluster, Workload};

/// All threads share the tables of names, but each counts only the memory that it frees itself.
/// A test that counts what is left in those tables takes this for writing, and the others for reading.
static SHARED_TABLES: RwLock<()> = RwLock::new(());

/// Adds an agent and a framework whose every name is new, and removes those of ten rounds ago.
fn come_and_go(allocator: &mut Allocator, round: u32) -> Result<()> {
    let names = |round: u32| (format!("a{round}"), format!("f{round}"), format!("org{round}/team"));
    let (agent, framework, role) = names(round);
    let reservation = Reservation::dynamic(role.parse()?).with_labels([(&*agent, &*framework)]);
    let total: Resources = format!("cpus:8;mem:64;device{round}:{{u{round}}}").parse()?;
    let total = total.checked_add(&Resource::scalar("cpus", 1)?.reserved(reservation)?.into())?;
    allocator
        .add_agent(AgentSpec::new(&agent, total).attributes(format!("rack{round}:r").parse()?))?;
    let picky = Constraints::all([Constraint::equals(Field::Hostname, &agent)?.negated()])?;
    let id = allocator
        .add_framework(FrameworkSpec::new(framework).role(&role).constraints(&role, picky))?;
    allocator
        .set_quota(&role, Quota::default().limits(format!("cpus:9;device{round}:1").parse()?))?;
    allocator
        .request(id, Request::new(&agent, format!("cpus:1;device{round}:1").parse()?).count(2))?;
    assert_eq!(allocator.place().placements.len(), 1);
    drop(allocator.allocate());
    allocator.decline_all(Refuse::MAX);
    allocator.advance(Duration::from_secs(1))?;
    let Some((agent, framework, role)) = round.checked_sub(10).map(names) else { return Ok(()) };
    allocator.remove_agent(allocator.agent_id(&agent).unwrap())?;
    allocator.remove_framework(allocator.framework_id(&framework).unwrap())?;
    allocator.set_quota(role, Quota::default())
}

/// Unused names are freed in batches, which moves the total by far more than a slow leak would in
/// a short test. This makes new values of each kind until a batch is freed. A value keeps the
/// values that it is made of, so the larger kinds go first.
fn free_unused_names() {
    let kinds: [fn(&str); 4] = [
        |name| drop(Constraints::all([Constraint::equals(Field::Hostname, name).unwrap()])),
        |name| {
            let reservation = Reservation::dynamic("r".parse().unwrap()).with_principal(name);
            drop(Resource::scalar("cpus", 1).unwrap().reserved(reservation));
        },
        |name| drop(name.parse::<Role>()),
        |name| drop(format!("{name}:1").parse::<Quantities>()),
    ];
    // A role keeps its parent, which only a second batch frees.
    for (pass, make) in kinds.iter().flat_map(|make| [make; 2]).enumerate() {
        let frees = |n| measure(|| make(&format!("unused{pass}-{n}"))).bytes_current < 0;
        assert!((0..100_000).any(frees), "unused values are never freed");
    }
}

#[test]
fn memory_levels_off_under_ever_new_names() {
    // Each round leaves two roles behind, whose usage is remembered.
    const ROUNDS: u32 = Limits::PAST_ROLES as u32 / 2 + 100;
    let mut allocator = Allocator::default();
    // An agent and a framework that stay, so that filters pile up on one and for the other.
    allocator.add_agent(AgentSpec::new("old", "cpus:8".parse().unwrap())).unwrap();
    allocator.add_framework(FrameworkSpec::new("old")).unwrap();
    // The bounded caches are full after the first half. The second is as long, so that any list
    // which keeps growing has to double in it.
    (0..ROUNDS).for_each(|round| come_and_go(&mut allocator, round).unwrap());
    let _alone = SHARED_TABLES.write();
    let mut in_use = 0;
    let mut run = |rounds: Range<u32>| {
        let change = measure(|| {
            rounds.for_each(|round| come_and_go(&mut allocator, round).unwrap());
            free_unused_names();
        });
        in_use += change.bytes_current;
        in_use
    };
    // Removed agents are also freed in batches, so each reading is the least of a hundred rounds.
    let mut least_after = |skipped: Range<u32>| {
        let starts = (skipped.end..skipped.end + 100).step_by(5);
        run(skipped);
        starts.map(|start| run(start..start + 5)).min().unwrap()
    };
    let (early, late) = (least_after(ROUNDS..ROUNDS), least_after(ROUNDS + 100..2 * ROUNDS));
    let each = (late - early) as f64 / f64::from(ROUNDS);
    println!("{each:.1} more bytes a round");
    assert!(each < 12.0, "{each:.1} more bytes a round");
    allocator.check_invariants().unwrap();
}

#[test]
fn the_usual_paths_allocate_little_for_each_grant() {
    let _shared = SHARED_TABLES.read();
    for (workload, most) in [
        (Workload::DeclineOffers, 0.3),
        (Workload::MixedFleet, 1.0),
        (Workload::SwarmFill, 1.5),
        (Workload::TaskChurn, 3.0),
    ] {
        let mut cluster = Cluster::new(workload, (1000, 100), Config::default(), 1).unwrap();
        let (mut allocations, mut grants) = (0, 0);
        for _ in 0..if workload == Workload::SwarmFill { 1 } else { 20 } {
            allocations +=
                measure(|| grants += cluster.cycle(Answers::All).unwrap().grants).count_total;
            cluster.churn().unwrap();
        }
        let each = allocations as f64 / grants as f64;
        println!("{workload:?}: {each:.2} allocations a grant");
        assert!(each < most, "{workload:?}: {each:.2} allocations a grant");
    }
}

#[test]
fn a_filter_costs_under_sixteen_bytes() {
    let _shared = SHARED_TABLES.read();
    let mut cluster =
        Cluster::new(Workload::DeclineOffers, (100, 1000), Config::default(), 1).unwrap();
    let used =
        measure(|| (0..1000).for_each(|_| _ = cluster.cycle(Answers::All).unwrap())).bytes_current;
    assert_eq!(cluster.allocator.counters().filters_live, 100_000);
    assert!(
        used < 16 * 100_000 + 300 * 1000,
        "{used} bytes for the filters and the members' order"
    );
}

/// A fold is a clone that is saved as `save_to_file` saves.
#[test]
fn a_fold_needs_a_copy_of_the_allocator_and_little_else() {
    let _tables = SHARED_TABLES.read().unwrap();
    let mut allocator = Allocator::default();
    let live = measure(|| {
        for number in 0..2_000 {
            let spec = AgentSpec::new(format!("a{number}"), "cpus:10;mem:1000".parse().unwrap());
            allocator.add_agent(spec).unwrap();
        }
        let team = allocator.add_framework(FrameworkSpec::new("team")).unwrap();
        for number in 0..1_000 {
            let job = Request::new(format!("j{number}"), "cpus:1;mem:100".parse().unwrap());
            allocator.request(team, job.count(20)).unwrap();
        }
        assert_eq!(allocator.place().placements.len(), 20_000);
    });
    let folder = tempfile::tempdir().unwrap();
    let live = live.bytes_current as u64;
    let copy = measure(|| drop(allocator.clone())).bytes_max;
    let saving = measure(|| allocator.save_to_file(folder.path().join("saved")).unwrap()).bytes_max;
    assert!(copy <= live && saving <= live / 3, "{copy} and {saving} bytes beside {live}");
}
