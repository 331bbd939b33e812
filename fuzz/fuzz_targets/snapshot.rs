//! A snapshot is refused, or gives an allocator that works. The input is tried as a file, and as a
//! body under a good header of each version, since the checksum would otherwise stop nearly
//! everything.
#![no_main]

use fairshard::{Allocator, Refuse};

const VERSIONS: [u32; 2] = [1, 2];

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let (length, checksum) =
        ((body.len() as u64).to_le_bytes(), crc32fast::hash(body).to_le_bytes());
    check(body);
    for version in VERSIONS {
        check(&[b"FAIRSHRD", &version.to_le_bytes()[..], &length, &checksum, body].concat());
    }
});

fn check(file: &[u8]) {
    let Ok(mut allocator) = Allocator::restore(file, 1) else { return };
    allocator.check_invariants().unwrap();
    drop(allocator.allocate());
    allocator.decline_all(Refuse::default());
    if allocator.status().frameworks.iter().all(|framework| framework.waiting_tasks < 1000) {
        drop(allocator.place());
    }
    for id in allocator.frameworks().map(|(id, _)| id).collect::<Vec<_>>() {
        allocator.remove_framework(id).unwrap();
    }
    allocator.check_invariants().unwrap();
}
