//! Contested clusters, chosen by the input, on which preemption must keep its rules.
#![no_main]

#[path = "../../tests/model/choices.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod choices;
#[path = "../../tests/model/contest/mod.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod contest;

use choices::Choices;
use contest::Tally;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    contest::run_rounds(Choices::Bytes(bytes), &mut Tally::default(), false);
});
