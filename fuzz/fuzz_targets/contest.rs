//! Contested clusters, chosen by the input, on which placement must keep its promises.
#![no_main]

#[path = "../../tests/model/choices.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod choices;
#[path = "../../tests/model/promises/mod.rs"]
#[allow(dead_code, unused_imports, reason = "the tests use more of it")]
mod promises;

use choices::Choices;
use promises::{Options, Script, Size};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Err(log) =
        promises::check(Script::new(Size::Tiny, Choices::Bytes(bytes)), Options::default())
    {
        panic!("for `fairshard replay`:\n{log}");
    }
});
