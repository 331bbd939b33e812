//! A journal gives an allocator that works, if need be after a repair. The input is tried as a file, and as the
//! lines of a sound record, since the checksums would otherwise stop nearly everything.
#![no_main]

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let fields = format!("# {:020} {:020} {:08x} ", 2, bytes.len(), crc32fast::hash(bytes));
    let heading = format!("{fields}{:08x}\n", crc32fast::hash(fields.as_bytes()));
    check(bytes);
    check(&[heading.as_bytes(), bytes].concat());
});

/// The disk in memory is only there under `cargo fuzz`.
#[cfg(fuzzing)]
fn check(records: &[u8]) {
    use std::time::Duration;

    use fairshard::store::memory::{Contents, MemoryDisk};
    use fairshard::{Allocator, Config};

    let config = Config::default()
        .preemption(true)
        .hold_after(Duration::ZERO)
        .bookings(2)
        .topology(["rack"]);
    let disk = MemoryDisk::new(Contents::new());
    let (mut store, mut allocator) = disk.open(config).unwrap();
    store.note(&mut allocator);
    store.close().unwrap();
    let mut contents = disk.after_crash(false, false);
    contents.values_mut().next().unwrap().extend(records);

    let disk = MemoryDisk::new(contents);
    let found = disk.repair().unwrap();
    let (store, mut allocator) = disk.open(Config::default()).unwrap();
    assert_eq!(store.sequence(), found.last_good);
    allocator.check_invariants().unwrap();
    let mut saved = Vec::new();
    allocator.save(&mut saved).unwrap();
    Allocator::restore(&saved[..], 1).unwrap().check_invariants().unwrap();
    if allocator.status().frameworks.iter().all(|framework| framework.waiting_tasks < 1000) {
        drop((allocator.place(), allocator.allocate()));
        allocator.check_invariants().unwrap();
    }
}
