//! Contested clusters, chosen by the input, on which preemption must keep its rules and settle.
#![no_main]

#[path = "../../tests/model/choices.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod choices;
#[path = "../../tests/model/contest/mod.rs"]
mod contest;

use choices::Choices;
use contest::Tally;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some((kind, rest)) = bytes.split_first() {
        let check = if kind % 2 == 0 { contest::check_rounds } else { contest::check_settling };
        check(Choices::Bytes(rest), &mut Tally::default());
    }
});
