//! What is planned, although `docker stack deploy` would refuse it or read it differently.

use super::*;

fn on_two_nodes(stack: &str) -> Plan {
    plan(stack, &[node("a", &[]), node("b", &[])]).unwrap()
}

/// A stack whose one service has an image and these keys.
fn service(keys: &str) -> String {
    format!("services:\n  s: {{image: x, {keys}}}\n")
}

#[track_caller]
fn assert_one_refusal(stack: &str, cause: &str) {
    let plan = on_two_nodes(stack);
    assert!(
        matches!(&plan.refusals[..], [one] if one.contains(cause)),
        "{stack}{:?}",
        plan.refusals
    );
    assert!(plan.warnings.contains(&plan.refusals[0]) && !plan.placements.is_empty());
}

#[test]
fn keys_and_forms_of_compose_alone_are_refusals() {
    for (keys, cause) in [
        ("mem_limit: 64g", "\"mem_limit\" is no key of \"s\"; only what is under"),
        ("scale: 2", "write `deploy.replicas`"),
        ("deploy: {x-team: search}", "\"x-team\" is no key of \"deploy\""),
        ("depends_on: {db: {condition: service_started}}", "takes a list, and has a mapping"),
        ("environment: {DEBUG: true}", "\"DEBUG\" takes text or a number"),
        ("environment: [A=1, A=1]", "repeats an item"),
        ("ports: [{target: 80, published: '80'}]", "\"published\" takes a whole number"),
        ("deploy: {resources: {reservations: {cpus: 0.5}}}", "needs quotes"),
        ("deploy: {resources: {limits: {cpus: 2}}}", "needs quotes"),
        ("dns: !reset []", "does not know `!override` and `!reset`"),
    ] {
        assert_one_refusal(&service(keys), cause);
    }
    assert_one_refusal(&(service("") + "  t: {image: x, extends: s}"), "\"extends\" is no key");
    assert_one_refusal(&(service("") + "name: app"), "\"name\" is no key of a stack file");
    assert_one_refusal(&(service("") + "---\nservices: {}"), "reads only the first document");
    assert_one_refusal("services: {s: {build: .}}", "\"s\" has no image");
    assert_one_refusal("services: {my app: {image: x}}", "letters, digits and ._-");
}

#[test]
fn a_key_needs_the_version_that_brought_it() {
    let capped = service("deploy: {placement: {max_replicas_per_node: 1}}");
    let in_version = |version| format!("version: {version}\n{capped}");
    assert_one_refusal(&in_version("'3.7'"), "needs version 3.8, and the file has 3.7");
    assert_one_refusal(&in_version("'2.4'"), "versions 3.0 to 3.13");
    assert_one_refusal(&in_version("3.8"), "in quotes");
    for version in ["'3.8'", "'3.10'", "'3'"] {
        assert_eq!(on_two_nodes(&in_version(version)).warnings, [""; 0]);
    }
}

#[test]
fn interpolation_that_docker_lacks_is_a_refusal_under_any_key() {
    for (value, cause) in [
        ("${N:+x}", "no `+` form"),
        ("${A:-${N}}", "within the default of \"A\""),
        ("${N:?must-be-set}", "start of a default"),
        ("$N-suffix", "put the name in braces"),
        ("$(date)", "write $$"),
        ("costs 5$", "write $$"),
        ("${N", "write $$"),
        ("${Né}", "write $$"),
    ] {
        assert_one_refusal(&service(&format!("command: ['{value}']")), cause);
    }
    let known = "user: '$$(id) $N ${N}-x ${A:-a-b} ${A-} ${N:?why}', deploy: {replicas: '${N}'}";
    assert_eq!(on_two_nodes(&service(known)).warnings, [""; 0]);
}

#[test]
fn a_service_waits_if_an_earlier_one_has_its_ingress_port() {
    let host = "{published: 80, mode: host}";
    for (first, second, conflict) in [
        ("'80:80'", "'80:8080'", Some("port 80/tcp is already an ingress port of \"s\"")),
        ("'[::1]:70-90:70-90/UDP'", "'1.2.3.4:85-95:1/udp'", Some("port 85-90/udp is already")),
        ("{published: 80}", host, Some("an ingress port")),
        (host, "'80:80'", Some("a host port")),
        (host, host, None),
        ("'80:80'", "'80:80/udp'", None),
        ("80", "80", None),
        ("'127.0.0.1::80'", "'0:80'", None),
    ] {
        let stack = service(&format!("ports: [{first}]"))
            + &format!("  t: {{image: x, ports: [{second}]}}");
        let plan = on_two_nodes(&stack);
        let expected = usize::from(conflict.is_some());
        assert_eq!((plan.pending.len(), plan.refusals.len()), (expected, expected), "{stack}");
        if let Some(conflict) = conflict {
            assert_eq!(tasks(&plan), ["s.1"]);
            assert!(plan.pending[0].reason.contains(conflict), "{:?}", plan.pending);
        }
    }
}

#[test]
fn ports_that_swarm_cannot_publish_are_refusals() {
    assert_one_refusal(&service("ports: ['80:80', '80:81']"), "publishes 80/tcp twice");
    assert_one_refusal(&service("ports: ['http:80']"), "\"http\" is not a port");
    assert_one_refusal(&service("ports: ['80:80'], deploy: {endpoint_mode: dnsrr}"), "with dnsrr");
    let misspelt = on_two_nodes(&service("ports: [{published: 80, mode: hots}]"));
    assert_warns(&misspelt, "counts as ingress");
}

#[test]
fn the_short_syntax_needs_equal_ranges_and_an_ip_address() {
    for (port, cause) in [
        ("8000-8002:80-81", "unequal length"),
        ("8000:80-81", "unequal length"),
        ("localhost:90:90", "not a host name"),
        ("90:", "no port of the container"),
    ] {
        assert_one_refusal(&service(&format!("ports: ['{port}']")), cause);
    }
}

#[test]
fn a_services_name_must_be_a_dns_label() {
    for name in ["web.v2", "web_", &"w".repeat(62)] {
        assert_one_refusal(&format!("services: {{{name}: {{image: x}}}}"), "DNS label");
    }
}

#[test]
fn a_key_must_be_text() {
    for key in ["8080", "1.5", "true", "~"] {
        assert_one_refusal(&service(&format!("labels: {{{key}: web}}")), "put it in quotes");
    }
    assert_eq!(on_two_nodes(&service("labels: {'8080': a, on: b}")).warnings, [""; 0]);
}

#[test]
fn a_mapping_has_one_merge_key() {
    let anchors = "x-a: &a {replicas: 2}\nx-b: &b {mode: replicated}\n";
    let twice = anchors.to_owned() + &service("deploy: {<<: *a, <<: *b}");
    assert_one_refusal(
        &twice,
        "stack.yml:4: `docker stack deploy` refuses this: a mapping has `<<`",
    );
    let listed = anchors.to_owned() + &service("deploy: {<<: [*a, *b]}, x-c: {<<: *a}");
    assert_eq!(on_two_nodes(&listed).warnings, [""; 0]);
}
