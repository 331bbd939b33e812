//! Reading compose files.

use fairshard::{ErrorKind, Limits};

use super::*;

fn on_one_node(stack: &str) -> Result<Plan> {
    plan(stack, &[node("n", &["GPU=a", "GPU=b", "GPU=c"])])
}

fn replicas(value: &str) -> Result<Plan> {
    on_one_node(&format!("services:\n  s:\n    deploy:\n      replicas: {value}\n"))
}

#[test]
fn any_version_and_any_spelling_of_a_count_is_accepted() {
    for version in ["version: '3.5'\n", "version: '3'\n", "version: '3.4'\n", ""] {
        for value in ["2", "\"2\"", "\"${N}\"", "2.0"] {
            let stack = version.to_owned() + &deploy(&generic("GPU", value));
            assert_eq!(hosts(&on_one_node(&stack).unwrap()), "n:a,b", "{stack}");
        }
    }
}

#[test]
fn a_leading_zero_means_octal_as_in_docker() {
    for (value, expected) in [("010", 8), ("09", 9), ("0", 0), ("0x10", 16), ("1_0", 10)] {
        assert_eq!(replicas(value).unwrap().placements.len(), expected, "{value}");
    }
}

#[test]
fn a_missing_count_is_zero() {
    let item = "generic_resources: [{x-note: 1, discrete_resource_spec: {kind: GPU, x-note: 2}}]";
    assert_eq!(hosts(&on_one_node(&deploy(&reserve(item))).unwrap()), "n:a,b,c");
}

#[test]
fn malformed_generic_resources_are_refused() {
    for (value, cause) in [
        ("1.5", "not a whole number"),
        ("all", "not a whole number"),
        ("-1", "negative"),
        ("9223372036854775807", "too large"),
    ] {
        assert_refused(on_one_node(&deploy(&generic("GPU", value))), "stack.yml:3: value", cause);
    }
    let spec = |kind| format!("{{discrete_resource_spec: {{kind: {kind}, value: 1}}}}");
    for (items, cause) in [
        ("{named_resource_spec: {kind: GPU, value: a}}", "must be `discrete_resource_spec"),
        ("\"gpu=1\"", "must be `discrete_resource_spec"),
        ("{discrete_resource_spec: {kind: GPU, count: 1}}", "must be `discrete_resource_spec"),
        ("{discrete_resource_spec: {value: 1}}", "kind is missing"),
        ("{}", "kind is missing"),
        (&spec("''"), "is empty"),
        (&[spec("GPU"), spec("GPU")].join(","), "more than once"),
        (&[spec("GPU"), spec("gpu")].join(","), "both set"),
    ] {
        let stack = deploy(&reserve(&format!("generic_resources: [{items}]")));
        assert_refused(on_one_node(&stack), "stack.yml:3:", cause);
    }
    let limits = deploy(&generic("GPU", "1").replace("reservations", "limits"));
    assert_refused(on_one_node(&limits), "stack.yml:3:", "not under `limits`");
}

#[test]
fn asks_round_up_and_capacities_down() {
    let fits = |asked: &str, field: &str, capacity: u64| {
        let node =
            with(node("n", &[]), &format!("/Description/Resources/{field}"), json!(capacity));
        plan(&deploy(&reserve(asked)), &[node]).unwrap().pending.is_empty()
    };
    for (asked, field, least) in [
        ("cpus: '0.25'", "NanoCPUs", 250_000_000),
        ("cpus: 0.25", "NanoCPUs", 250_000_000),
        ("cpus: 1/4", "NanoCPUs", 250_000_000),
        ("cpus: .5", "NanoCPUs", 500_000_000),
        ("cpus: 1e-3", "NanoCPUs", 1_000_000),
        ("cpus: '0.2501'", "NanoCPUs", 251_000_000),
        ("memory: 20M", "MemoryBytes", 20_971_520),
        ("memory: '20971520'", "MemoryBytes", 20_971_520),
        ("memory: 1.5G", "MemoryBytes", 1_610_612_736),
        ("memory: 20971521b", "MemoryBytes", 20_972_569),
    ] {
        assert!(fits(asked, field, least) && !fits(asked, field, least - 1), "{asked}");
    }
}

#[test]
fn malformed_amounts_are_refused() {
    for (asked, cause) in [
        ("cpus: 1/3", "finer than a nano-CPU"),
        ("cpus: 0.0000000001", "finer than a nano-CPU"),
        ("cpus: 500m", "not a number of CPUs"),
        ("cpus: 1/0", "not a number of CPUs"),
        ("cpus: '0,5'", "not a number of CPUs"),
        ("cpus: -1", "negative"),
        ("cpus: '1e400'", "too large"),
        ("memory: 20971520", "add a unit"),
        ("memory: 20Mi", "not an amount of memory"),
        ("memory: 1E", "not an amount of memory"),
        ("memory: ''", "not an amount of memory"),
        ("memory: ' 20M'", "not an amount of memory"),
        ("memory: '20M '", "not an amount of memory"),
        ("memory: -1M", "negative"),
        ("memory: 9999P", "too large"),
    ] {
        assert_refused(on_one_node(&deploy(&reserve(asked))), "stack.yml:3:", cause);
    }
}

#[test]
fn what_may_not_do_what_was_meant_is_planned_with_a_warning() {
    for (stack, cause) in [
        (deploy(&reserve("devices: [{capabilities: [gpu]}]")), "`devices` is not counted"),
        (deploy(&reserve("memory: 100b")), "less than 4 MiB"),
        (deploy(&reserve("cpus: '0.0001'")), "less than 0.001 CPUs"),
        (deploy("replica: 3"), "\"replica\" is no key of \"deploy\""),
        (deploy("mode: global, replicas: 3"), "has no replicas"),
        (deploy("placement: {preferences: [{spread: node.hostname}]}"), "spreads only over"),
        (deploy(&reserve("cpus: $UNSET")), "UNSET is not set"),
        ("services: {s: {extends: {file: base.yml, service: b}}}".into(), "not followed"),
        ("include: [more.yml]\nservices: {s: {}}".into(), "not followed"),
    ] {
        let plan = on_one_node(&stack).unwrap();
        assert_eq!(hosts(&plan), "n", "{stack}");
        assert_warns(&plan, cause);
    }
}

#[test]
fn keys_that_do_not_bear_on_placement_are_ignored() {
    let stack = r#"
services:
  bare:
  busy:
    image: "app:${TAG:?set a tag}"
    command: ["sh", "-c", "echo $$HOME $(date) ${"]
    environment: {1: .inf, on: 2001-01-01, ~: 123456789012345678901234567890123456789012}
    ports: [80, "8080:80/udp", {target: 80, published: "${N}"}]
    dns: !reset null
    labels: !override {a: b}
    user: !reset root
    deploy:
      x-team: search
      resources: {limits: {cpus: '64', memory: 1T}}
      restart_policy: {condition: any}
  blank: {deploy: }
networks: {default: }
"#;
    let plan = on_one_node(stack).unwrap();
    assert_eq!(tasks(&plan), ["bare.1", "busy.1", "blank.1"]);
    assert_eq!(plan.warnings, plan.refusals);
}

#[test]
fn variables_are_filled_in_as_compose_does() {
    for (value, expected) in [
        ("$N", 2),
        ("1${N}", 12),
        ("${N:-5}", 2),
        ("${UNSET:-5}", 5),
        ("${EMPTY:-5}", 5),
        ("1${EMPTY-5}", 1),
        ("${UNSET-${ALSO:-${N}}}", 2),
        ("${N:-${UNSET:?never read}}", 2),
        ("${N:+7}", 7),
        ("1${EMPTY:+7}", 1),
        ("1${EMPTY+7}", 17),
        ("${N:?why}", 2),
        ("1${EMPTY?why}", 1),
    ] {
        assert_eq!(replicas(value).unwrap().placements.len(), expected, "{value}");
    }
    for (value, cause) in [
        ("${UNSET:?say how many}", "UNSET has no value: \"say how many\""),
        ("${EMPTY:?}", "EMPTY has no value"),
        ("${UNSET}", "UNSET is not set"),
        ("$$N", "\"$N\" is not a whole number"),
        ("${N", "not closed"),
        ("${}", "not a variable"),
        ("${N:}", "not a variable"),
        ("${Né}", "not a variable"),
        (&("${A:-".repeat(40) + &"}".repeat(40)), "too many nested variables"),
    ] {
        assert_refused(replicas(value), "stack.yml:4: replicas", cause);
    }
}

#[test]
fn a_service_inherits_what_it_extends_and_later_documents_override() {
    let stack = "
services:
  base: {deploy: {replicas: 0, placement: {constraints: [node.hostname != a]}}}
  middle: {extends: base}
  s: {extends: {service: middle}, deploy: {replicas: 1, placement: {constraints: [node.hostname != b]}}}
---
services: {s: {deploy: {replicas: 2}}}
";
    let nodes = ["a", "b", "c"].map(|name| node(name, &[]));
    assert_eq!(hosts(&plan(stack, &nodes).unwrap()), "c c");
    assert_refused(
        on_one_node("services: {a: {extends: b}, b: {extends: a}}"),
        "stack.yml:1:",
        "loops",
    );
    assert_refused(on_one_node("services: {a: {extends: b}}"), "stack.yml:1:", "no service \"b\"");
}

#[test]
fn errors_name_the_line_and_the_cause() {
    assert_refused(replicas("-1"), "stack.yml:4: replicas", "negative");
    assert_refused(replicas("[1]"), "stack.yml:4: replicas", "found a list");
    for (stack, place, cause) in [
        ("", "stack.yml:1: services", "there are none"),
        ("hello", "stack.yml:1:", "expected a mapping"),
        ("services:\n  - web\n", "stack.yml:1: services", "found a list"),
        ("services:\n  a: {}\n  a: {}\n", "stack.yml:3:", "duplicate"),
        ("services:\n  a:\n\timage: x\n", "stack.yml:3:", "tab"),
        ("services:\n  a: *nothing\n", "stack.yml:2:", "unknown"),
        ("x: &x\n  mode: daemon\nservices:\n  a:\n    deploy: *x\n", "stack.yml:2: mode", "daemon"),
        (
            "x: &x\n  mode: daemon\nservices:\n  a:\n    deploy: {<<: *x}\n",
            "stack.yml:2: mode",
            "daemon",
        ),
    ] {
        assert_refused(on_one_node(stack), place, cause);
    }
    assert_refused(plan_files(b"services:\n  # caf\xe9\n", NODES), "stack.yml:2:", "not UTF-8");
}

#[test]
fn files_read_the_same_with_a_bom_crlf_or_utf16() {
    let expected = plan_files(STACK, NODES).unwrap();
    let savers: [fn(&str) -> Vec<u8>; 4] = [
        |text| format!("\u{feff}{text}").into(),
        |text| text.replace('\n', "\r\n").into(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        |text| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ];
    for save in savers {
        assert_eq!(plan_files(save(STACK), save(NODES)).unwrap(), expected);
    }
}

#[test]
fn one_anchor_may_serve_every_service() {
    let mut stack =
        "x-usual: &usual {image: x, deploy: {replicas: 2, replica: 1}}\nservices:\n".to_owned();
    stack.extend((0..300).map(|n| format!("  s{n}: {{<<: *usual}}\n")));
    let plan = on_one_node(&stack).unwrap();
    assert_eq!((plan.placements.len(), plan.warnings.len()), (600, 1));
}

#[test]
fn input_past_a_limit_is_refused() {
    let mut bomb = "a0: &a0 [x, x]\n".to_owned();
    bomb.extend((1..25).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))));
    let wide = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(1000));
    let mut extended = format!("services:\n  s: {{ports: [{}]}}\n", "80,".repeat(1000));
    extended.extend((0..300).map(|n| format!("  s{n}: {{extends: s}}\n")));
    let deep = "[".repeat(10_000);
    for stack in
        [bomb, wide, extended, deep, "- ".repeat(10_000), " ".repeat(Limits::STACK_BYTES + 1)]
    {
        let error = on_one_node(&stack).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{error}");
    }
}

#[test]
fn a_file_cut_anywhere_gives_a_plan_or_names_the_file() {
    for end in (0..STACK.len()).step_by(3) {
        if let Err(error) = plan_files(&STACK[..end], NODES) {
            assert!(error.to_string().starts_with("stack.yml:"), "{error}");
        }
    }
}
