//! Files, documents and services that override one another.

use fairshard::{ErrorKind, Limits};

use super::*;

/// Plans `0.yml`, `1.yml` and so on, on the workers `a` and `b`.
fn merged(files: &[&str]) -> Result<Plan> {
    let names: Vec<_> = (0..files.len()).map(|number| format!("{number}.yml")).collect();
    let stacks = names.iter().zip(files).map(|(name, text)| (name.as_str(), text.as_bytes()));
    let nodes = json!([node("a", &[]), node("b", &[])]).to_string();
    swarm::plan_merged(stacks, ("nodes.json", nodes.as_bytes()), |_| None)
}

fn merged_hosts(files: &[&str]) -> String {
    hosts(&merged(files).unwrap())
}

#[test]
fn a_later_file_overrides_values_joins_lists_and_adds_services() {
    let more = "services: {extra: {image: x}, web: {deploy: {replicas: 2}}}";
    let plan = merged(&["services: {web: {image: x}}", more, "networks: {}"]).unwrap();
    assert_eq!((tasks(&plan), plan.warnings.len()), (vec!["web.1", "web.2", "extra.1"], 0));

    let [not_a, not_b] = ["a", "b"]
        .map(|name| deploy(&format!("placement: {{constraints: [node.hostname!={name}]}}")));
    assert_eq!(merged_hosts(&[&not_a, &not_b]), "");
}

#[test]
fn zero_in_a_later_file_overrides_only_replicas_and_cpus() {
    let cap = |most| format!("placement: {{max_replicas_per_node: {most}}}");
    for (first, second, placed) in [
        (String::new(), "replicas: 0".into(), 0),
        (reserve("cpus: '4'"), reserve("cpus: '0'"), 3),
        (reserve("cpus: '4'"), reserve("cpus: ''"), 2),
        (reserve("memory: 8G"), reserve("memory: '0'"), 2),
        (cap("1"), cap("0"), 2),
        (cap("1"), cap("2"), 3),
        ("mode: global".into(), "mode: ''".into(), 2),
    ] {
        let plan = merged(&[&deploy(&format!("replicas: 3, {first}")), &deploy(&second)]).unwrap();
        assert_eq!(plan.placements.len(), placed, "{second}");
        let is_told =
            plan.warnings.iter().any(|warning| warning.contains("does not override 0.yml:3"));
        assert_eq!(is_told, placed == 2, "{second}");
    }
}

#[test]
fn an_override_replaces_the_port_with_the_same_number() {
    let host = "services: {s: {ports: [{published: 80, mode: host}], deploy: {replicas: 5}}}";
    for (ports, placed) in
        [("{published: 80, mode: ingress}", 5), ("'79-81:79-81'", 5), ("'81:80'", 2)]
    {
        let later = format!("services: {{s: {{ports: [{ports}]}}}}");
        for files in [&[host, &later][..], &[&format!("{host}\n---\n{later}")]] {
            assert_eq!(merged(files).unwrap().placements.len(), placed, "{files:?}");
        }
    }
}

#[test]
fn only_files_lose_a_port_to_one_of_another_protocol() {
    let tcp = "services: {s: {ports: [{published: 53, mode: host}], deploy: {replicas: 3}}}";
    let udp = "services: {s: {ports: ['53:53/udp']}}";
    assert_eq!(merged_hosts(&[&format!("{tcp}\n---\n{udp}")]), "a b");
    let plan = merged(&[tcp, udp]).unwrap();
    assert_eq!(hosts(&plan), "a b a");
    assert!(plan.warnings.iter().any(|warning| warning.contains("53/tcp is not published")));
}

#[test]
fn any_earlier_port_makes_docker_keep_the_last_written_of_each_number() {
    let later = |ports| format!("services: {{a: {{ports: [{ports}]}}, b: {{ports: ['53:53']}}}}");
    let (tcp_first, udp_first) = (later("'53:53', '53:53/udp'"), later("'53:53/udp', '53:53'"));
    let base = "services: {a: {ports: ['80']}}";
    let plan = merged(&[base, &tcp_first]).unwrap();
    assert_eq!(tasks(&plan), ["a.1", "b.1"]);
    assert!(plan.warnings.iter().any(|warning| warning.contains("53/tcp is not published")));
    assert_eq!(tasks(&merged(&[base, &udp_first]).unwrap()), ["a.1"]);
    assert_eq!(tasks(&merged(&["services: {a: {}}", &tcp_first]).unwrap()), ["a.1"]);
}

#[test]
fn tags_replace_or_remove_what_is_inherited() {
    let base = "a: {deploy: {replicas: 2, placement: {constraints: [node.hostname == a]}}}";
    for (keys, expected) in [
        ("deploy: {placement: {constraints: !override [node.hostname == b]}}", "b b"),
        ("deploy: {placement: {constraints: !reset []}}", "b a"),
        ("deploy: {replicas: !reset null}", "a"),
        ("deploy: !override {replicas: 1}", "b"),
    ] {
        let stack = format!("services: {{{base}, b: {{extends: a, {keys}}}}}");
        assert_eq!(merged_hosts(&[&stack]), format!("a a {expected}"), "{keys}");
    }
    let plan = merged(&["services: {a: {}, b: {}}", "services: {a: !reset null}"]).unwrap();
    assert_eq!(tasks(&plan), ["b.1"]);
}

#[test]
fn a_service_extends_its_base_as_its_own_file_has_it() {
    let files = ["services: {a: {}, b: {extends: a}}", "services: {a: {deploy: {replicas: 2}}}"];
    assert_eq!(tasks(&merged(&files).unwrap()), ["a.1", "a.2", "b.1"]);
}

#[test]
fn a_message_names_the_file_at_fault() {
    let (good, bad) = (deploy("replicas: 1"), deploy("placement: {constraints: [nonsense]}"));
    assert_refused(merged(&[&bad, &good]), "0.yml:3:", "operator");
    assert_refused(merged(&[&good, &bad]), "1.yml:3:", "operator");
    assert_refused(merged(&["\nservices: [s]", &good]), "0.yml:2:", "found a list");
    assert_refused(merged(&[]), "", "no compose file");

    let plan = merged(&[&format!("version: '3.8'\n{good}"), "\nversion: '3.9'", ""]).unwrap();
    assert!(
        plan.refusals[0].starts_with("1.yml:2:")
            && plan.refusals[0].ends_with("that of 0.yml is 3.8")
    );
    assert!(plan.refusals[1].starts_with("2.yml:1:") && plan.refusals[1].ends_with("empty"));
}

#[test]
fn files_share_the_limits() {
    let large = format!("x-a: &a [{}]\nx-b: [{}]", "x,".repeat(1000), "*a,".repeat(130));
    for files in [vec![&*large; 2], vec!["services: {}"; Limits::DEPTH + 1]] {
        assert_eq!(merged(&files).unwrap_err().kind(), ErrorKind::LimitExceeded);
    }
}
