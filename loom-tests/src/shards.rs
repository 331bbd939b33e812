//! Lending pages to the shards, and getting them back.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use fairshard::{Config, FrameworkSpec, Offer, Refuse};

use crate::shipped_shards::Shards;
use crate::{cluster, explore};

fn is_on(thread: loom::thread::ThreadId) -> bool {
    loom::thread::current().id() == thread
}

#[test]
fn each_shared_item_is_done_once_by_whichever_shard_is_free() {
    explore(3, [[0, 11], [1, 10], [10, 1], [11, 0]], || {
        let mut sums = [0, 0];
        Shards::new(2, 0).share(&mut sums, [1, 10].into_iter(), |sum, item| *sum += item);
        sums
    });
}

/// The outcome says whether the coordinator prepared, and whether it committed, the last item.
fn three_items_on(shards: usize) -> [bool; 2] {
    let (coordinator, mut picked, mut committed) = (loom::thread::current().id(), vec![], vec![]);
    Shards::new(shards, 0).pipeline(
        shards,
        0..3,
        |number| (number, is_on(coordinator)),
        |item| {
            assert!(is_on(coordinator));
            picked.push(item.0);
            item.0 += 10;
        },
        |item| committed.push((item.0, [item.1, is_on(coordinator)])),
    );
    assert_eq!(picked, [0, 1, 2]);
    assert!(committed.iter().map(|item| item.0).eq([10, 11, 12]));
    committed[2].1
}

const BY_ANYONE: [[bool; 2]; 4] = [[false, false], [false, true], [true, false], [true, true]];

#[test]
fn items_are_picked_and_committed_in_order_whoever_prepares_them() {
    explore(3, BY_ANYONE, || three_items_on(2));
}

#[test]
fn two_helpers_keep_the_order_too() {
    explore(2, BY_ANYONE, || three_items_on(3));
}

#[test]
fn a_panic_in_any_stage_reaches_the_coordinator() {
    explore(2, [[true; 3]], || {
        [0, 1, 2].map(|broken| {
            // Unlike `panic!`, this prints nothing.
            let stage = |stage| (stage == broken).then(|| resume_unwind(Box::new("broken")));
            let run = || {
                Shards::new(2, 0).pipeline(
                    2,
                    0..1,
                    |_| stage(0),
                    |_| _ = stage(1),
                    |_| _ = stage(2),
                )
            };
            catch_unwind(AssertUnwindSafe(run)).is_err_and(|panic| panic.is::<&str>())
        })
    });
}

#[test]
fn a_cycle_on_two_shards_makes_the_offers_of_one() {
    fn offers(shards: usize) -> Vec<Offer> {
        let mut allocator = cluster(Config::default().shards(shards).parallel_threshold(1), 2);
        for name in ["f", "g"] {
            allocator.add_framework(FrameworkSpec::new(name)).unwrap();
        }
        let round = allocator.allocate();
        allocator.decline_all(Refuse::default());
        allocator.check_invariants().unwrap();
        round.offers
    }
    explore(2, [2], || {
        let threaded = offers(2);
        assert_eq!(threaded, offers(1));
        threaded.len()
    });
}
