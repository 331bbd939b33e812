//! Call sequences, chosen by the input, on which the engine must equal the reference.
#![no_main]

#[path = "../../tests/model/choices.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod choices;
#[path = "../../tests/model/trial/mod.rs"]
#[allow(dead_code, reason = "the tests use more of it")]
mod trial;

use choices::Choices;
use trial::Theme;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let themes = Theme::ALL;
    if let Some((&theme, rest)) = bytes.split_first() {
        trial::run(themes[usize::from(theme) % themes.len()], Choices::Bytes(rest));
    }
});
