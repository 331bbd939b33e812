//! The view, and its OpenMetrics text.

use fairshard::{Quota, Refuse};

use super::*;

#[test]
fn the_text_has_counters_usage_quota_and_latency() {
    let (_service, handle) = paused();
    let quota = Quota::default().guarantees("cpus:1".parse().unwrap());
    let quota = quota.limits("cpus:4".parse().unwrap());
    handle.call(|allocator| allocator.set_quota("eng", quota)).unwrap().unwrap();
    let mut stream = handle.add_framework(FrameworkSpec::new("f").role("eng")).unwrap();
    handle.run_round().unwrap();
    let offer = next_offer(&mut stream);
    skip(&handle, HOUR / 2);
    handle.accept(offer.id, cpus(3), Refuse::MAX).unwrap();
    handle.run_round().unwrap();

    let text = handle.view().to_open_metrics();
    let value = |series: &str| -> f64 {
        let line = text.lines().find_map(|line| line.strip_prefix(&format!("fairshard_{series} ")));
        line.unwrap_or_else(|| panic!("no {series} in\n{text}")).parse().unwrap()
    };
    for (series, expected) in [
        ("offers_made_total", 1.0),
        ("offers_accepted_total", 1.0),
        ("offers_declined_total", 0.0),
        ("offers_filtered_total", 1.0),
        ("filters_live", 1.0),
        (r#"state{state="paused"}"#, 1.0),
        (r#"capacity{resource="cpus"}"#, 4.0),
        (r#"role_share{role="eng"}"#, 0.75),
        (r#"role_usage{role="eng",resource="cpus"}"#, 3.0),
        (r#"role_guarantee{role="eng",resource="cpus"}"#, 1.0),
        (r#"role_limit{role="eng",resource="cpus"}"#, 4.0),
        (r#"framework_closed_offers_total{framework="f"}"#, 1.0),
        (r#"round_latency_seconds_bucket{le="+Inf"}"#, 2.0),
        ("queue_latency_seconds_count", 6.0),
    ] {
        assert_eq!(value(series), expected, "{series}");
    }
    assert!(value(r#"framework_offer_hold_seconds_total{framework="f"}"#) >= 1800.0);
    assert!(text.ends_with("\n# EOF\n"));
}

#[test]
fn every_metric_in_seconds_declares_its_unit() {
    let (_service, handle) = paused();
    let text = handle.view().to_open_metrics();
    let units: Vec<_> = text.lines().filter_map(|line| line.strip_prefix("# UNIT ")).collect();
    let stems =
        ["round_latency", "queue_latency", "framework_oldest_offer", "framework_offer_hold"];
    assert_eq!(units, stems.map(|stem| format!("fairshard_{stem}_seconds seconds")));
}

#[test]
fn a_name_cannot_break_out_of_its_label() {
    let (_service, handle) = paused();
    let _stream = join(&handle, "x\"} 9\n# EOF\n\\");
    handle.run_round().unwrap();
    let text = handle.view().to_open_metrics();
    let line = r#"fairshard_framework_active{framework="x\"} 9\n# EOF\n\\"} 1.0"#;
    assert!(text.lines().any(|found| found == line), "{text}");
    assert_eq!(text.lines().filter(|line| *line == "# EOF").count(), 1);
}

#[test]
fn a_view_that_is_held_does_not_change() {
    let (_service, handle) = paused();
    let before = handle.view();
    handle.add_agent(agent("b")).unwrap();
    handle.run_round().unwrap();
    assert_eq!((before.status.agents, handle.view().status.agents), (1, 2));
}
