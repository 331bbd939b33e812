//! An allocator that is used from the jobs of the embedder's own rayon pool.

use std::sync::{Mutex, mpsc};
use std::time::Duration;

use fairshard::{AgentSpec, Allocator, Config, FrameworkSpec, Refuse};

#[test]
fn jobs_that_share_an_allocator_behind_a_mutex_all_finish() {
    const AGENTS: usize = 4096;
    const JOBS: usize = 100;
    let mut allocator = Allocator::new(Config::default().shards(2));
    for number in 0..AGENTS {
        allocator
            .add_agent(AgentSpec::new(format!("a{number}"), "cpus:4".parse().unwrap()))
            .unwrap();
    }
    allocator.add_framework(FrameworkSpec::new("f")).unwrap();

    let (done, finished) = mpsc::channel();
    std::thread::spawn(move || {
        let allocator = Mutex::new(allocator);
        let cycle = || {
            let mut allocator = allocator.lock().unwrap();
            assert_eq!(allocator.allocate().offers.len(), AGENTS);
            allocator.decline_all(Refuse::NONE);
        };
        let pool = rayon_core::ThreadPoolBuilder::new().num_threads(2).build().unwrap();
        pool.scope(|scope| (0..JOBS).for_each(|_| scope.spawn(|_| cycle())));
        done.send(allocator.into_inner().unwrap().counters().offers_made).unwrap();
    });
    // The wait only turns a hang into a failure.
    assert_eq!(finished.recv_timeout(Duration::from_secs(60)), Ok((AGENTS * JOBS) as u64));
}
