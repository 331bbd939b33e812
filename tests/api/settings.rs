//! A setting means the same in Rust and in the event log.

use std::time::Duration;

use fairshard::log::{Output, Replay};
use fairshard::{Allocator, Config, FrameworkSpec, Request};

use crate::{run, snapshot};

const MINUTE: Duration = Duration::from_secs(60);

/// The warning that a new replay gives for `line`, which a snapshot must not lose.
fn warning_for(line: &str) -> String {
    let mut replay = Replay::new(Config::default());
    let Some(Output::Warning(warning)) = replay.apply(line).unwrap() else { panic!("{line}") };
    let restored = Allocator::restore(&snapshot(&replay)[..], 1).unwrap();
    assert_eq!(restored.warnings(), [&*warning]);
    warning
}

#[test]
fn a_setting_that_does_nothing_gets_the_same_warning_in_rust_and_in_a_log() {
    let config = Config::default;
    for (config, fields, cause) in [
        (config().bookings(4), r#""bookings":4"#, "without `hold_after`"),
        (config().hold_limit(MINUTE), r#""hold_limit":60"#, "without `hold_after`"),
        (config().hold_after(MINUTE).bookings(0), r#""hold_after":60,"bookings":0"#, "is 0"),
        (config().min_runtime(MINUTE), r#""min_runtime":60"#, "without `preemption`"),
    ] {
        let warning = warning_for(&format!(r#"{{"op":"configure",{fields}}}"#));
        assert!(warning.contains(cause), "{warning}");
        assert_eq!(Allocator::new(config).warnings(), [warning]);
    }
    let spec = || FrameworkSpec::new("f");
    for (spec, fields, cause) in [
        (spec().priority(1), r#""priority":1"#, "only under `fifo`"),
        (
            spec().requests_only().tolerates("t"),
            r#""requests_only":true,"tolerates":["t"]"#,
            "offers",
        ),
    ] {
        let warning = warning_for(&format!(r#"{{"op":"add_framework","framework":"f",{fields}}}"#));
        assert!(warning.contains(cause), "{warning}");
        let mut allocator = Allocator::default();
        allocator.add_framework(spec).unwrap();
        assert_eq!(allocator.warnings(), [warning]);
    }
}

#[test]
fn settings_that_work_together_get_no_warning() {
    let booking = Config::default().hold_after(MINUTE).bookings(4).hold_limit(MINUTE);
    let allocator = Allocator::new(booking.preemption(true).min_runtime(MINUTE));
    assert_eq!(allocator.warnings(), [""; 0]);
}

#[test]
fn a_name_that_a_log_refuses_is_a_warning_in_rust() {
    for (config, fields) in [
        (Config::default().topology(["rack", "rack"]), r#""topology":["rack","rack"]"#),
        (Config::default().fairness_exclude(["a b"]), r#""fairness_exclude":["a b"]"#),
    ] {
        let line = format!(r#"{{"op":"configure",{fields}}}"#);
        let error = Replay::new(Config::default()).apply(&line).unwrap_err();
        assert_eq!(Allocator::new(config).warnings(), [error.to_string()]);
    }
}

#[test]
fn a_minimum_or_a_level_makes_a_gang() {
    let plain = || Request::new("j", "gpu:1".parse().unwrap()).count(4);
    for (expected, field) in [
        (plain().min_count(2), r#""min_count":2"#),
        (plain().required_level("rack"), r#""topology":{"required":"rack"}"#),
        (plain().preferred_level("rack"), r#""topology":{"preferred":"rack"}"#),
        (plain(), r#""topology":{}"#),
    ] {
        let names = r#""framework":"f","request":"j""#;
        let request = format!(r#"{{"op":"request",{names},"resources":"gpu:1","count":4"#);
        let gang = if field.contains("rack") { r#""gang":true,"# } else { "" };
        for log in [
            format!("{request},{field}}}"),
            format!("{request}}}\n{{\"op\":\"amend\",{names},{gang}{field}}}"),
        ] {
            let mut replay = Replay::new(Config::default().topology(["rack"]));
            let id = replay.allocator_mut().add_framework(FrameworkSpec::new("f")).unwrap();
            run(&mut replay, log.lines());
            assert_eq!(replay.allocator().requests(id).unwrap()[0].request, expected, "{log}");
        }
    }
}
