//! Ranges, attributes, constraints and Mesos's JSON.

use allocation_counter::measure;
use fairshard::{Resource, Resources};

fn ports(ports: impl IntoIterator<Item = u64>) -> Resources {
    Resource::ranges("ports", ports.into_iter().map(|port| port..=port)).unwrap().into()
}

#[test]
fn taking_or_returning_a_port_does_not_copy_the_other_fragments() {
    let all = ports((0..15_000).map(|n| 2 * n));
    for one in [ports([0]), ports([15_000]), ports([29_998])] {
        let mut back = Resources::default();
        let used = measure(|| back = all.checked_sub(&one).unwrap().checked_add(&one).unwrap());
        assert_eq!(back, all);
        assert!(used.bytes_total < 10_000, "{one}: {} bytes", used.bytes_total);
    }
    assert!(size_of::<Resource>() <= 32);
}
