//! Lending pages to the shards, and getting them back.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fairshard::{Config, FrameworkSpec, Offer};

use crate::workers::WorkerPool;
use crate::{cluster, explore};

#[test]
fn each_lent_job_comes_back_done_once() {
    explore(3, [[1, 11], [11, 1]], || {
        let pool = WorkerPool::start(2, |job: &mut u32| *job += 1);
        pool.lend(0);
        pool.lend(10);
        [pool.reclaim(), pool.reclaim()]
    });
}

#[test]
fn a_panic_on_a_shard_reaches_the_coordinator() {
    explore(4, [[Some(1), None], [None, Some(1)]], || {
        // Unlike `panic!`, this prints nothing.
        let pool = WorkerPool::start(1, |job: &mut u32| {
            *job = job.checked_sub(1).unwrap_or_else(|| resume_unwind(Box::new("broken job")));
        });
        pool.lend(0);
        pool.lend(2);
        [(); 2].map(|()| catch_unwind(AssertUnwindSafe(|| pool.reclaim())).ok())
    });
}

#[test]
fn a_round_on_two_shards_makes_the_offers_of_one() {
    fn offers(shards: usize) -> Vec<Offer> {
        // Four pages are the least that is lent.
        let mut allocator = cluster(Config::default().shards(shards).parallel_threshold(1), 4);
        for name in ["f", "g"] {
            allocator.add_framework(FrameworkSpec::new(name)).unwrap();
        }
        let round = allocator.allocate();
        allocator.check_invariants().unwrap();
        round.offers
    }
    explore(2, [4], || {
        let threaded = offers(2);
        assert_eq!(threaded, offers(1));
        threaded.len()
    });
}
