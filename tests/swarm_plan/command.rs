//! `fairshard plan`.

use std::process::Command;

use super::*;

/// The status, standard output and standard error.
fn run(stack: &str, nodes: &str, flags: &[&str], transcribers: &str) -> (i32, String, String) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("stack.yml"), stack).unwrap();
    std::fs::write(folder.path().join("nodes.json"), nodes).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_fairshard"))
        .args(["plan", "stack.yml", "--nodes", "nodes.json"])
        .args(flags)
        .env("TRANSCRIBERS", transcribers)
        .current_dir(&folder)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
}

#[test]
fn the_example_fits() {
    let (status, table, warnings) = run(STACK, NODES, &["--strict"], "");
    assert_eq!((status, &*warnings), (0, ""));
    assert!(table.ends_with("\n9 placed, 0 waiting\n"), "{table}");
}

#[test]
fn the_manual_shows_what_the_command_prints() {
    let (status, table, _) = run(STACK, NODES, &[], "4");
    assert_eq!(status, 3);
    assert!(include_str!("../../docs/swarm.md").contains(&format!("\n{table}```")), "{table}");
}

#[test]
fn json_goes_to_standard_output_and_warnings_do_not() {
    let stack = deploy(&format!("replicas: 2, {}", generic("GPU", "0")));
    let nodes = node("n", &["GPU=a", "GPU=b"]).to_string();
    let (status, output, warnings) = run(&stack, &nodes, &["--json"], "");
    let reason = "1 node has too little \"GPU\" (1 wanted, 0 free, at most 0 on one node)";
    let expected = json!({
        "placements": [{"service": "s", "task": "s.1", "node": "n", "env": {"DOCKER_RESOURCE_GPU": "a,b"}}],
        "pending": [{"service": "s", "count": 1, "reason": reason}],
    });
    assert_eq!((status, output.parse::<Value>().unwrap()), (3, expected));
    assert!(warnings.starts_with("warning: stack.yml:2: service \"s\""), "{warnings}");
}

#[test]
fn strict_makes_errors_of_refusals_and_of_no_other_warning() {
    let unquoted = deploy(&reserve("cpus: 0.5"));
    let (status, _, warning) = run(&unquoted, NODES, &[], "");
    assert_eq!(status, 0);
    assert!(
        warning.starts_with("warning: stack.yml:3: `docker stack deploy` refuses"),
        "{warning}"
    );
    let error = warning.replace("warning", "error");
    assert_eq!(run(&unquoted, NODES, &["--strict"], ""), (1, String::new(), error));
    assert_eq!(run(&deploy(&generic("GPU", "0")), NODES, &["--strict"], "").0, 0);
}

#[test]
fn a_second_file_overrides_the_first() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/data/stack.yml");
    let base = "services: {gateway: {deploy: {replicas: 50}}, extra: {image: x}}";
    let (status, table, _) = run(base, NODES, &[example], "");
    assert!(status == 0 && table.ends_with("\n10 placed, 0 waiting\n"), "{table}");
}

#[test]
fn the_table_keeps_an_accent_on_its_letter() {
    let (_, table, _) = run(&deploy(""), &node("zoe\u{308}'s", &[]).to_string(), &[], "");
    assert_eq!(table.lines().nth(1), Some("s.1   zoe\u{308}'s"));
}

#[test]
fn an_error_prints_no_plan() {
    let error = "error: stack.yml:3: replicas: \"many\" is not a whole number\n";
    assert_eq!(run(&deploy("replicas: many"), NODES, &[], ""), (1, String::new(), error.into()));
}

#[test]
fn the_table_escapes_names_and_tells_twins_apart() {
    let nodes = ["one", "two"].map(|id| with(node("n\x1b[2J\n", &[]), "/ID", json!(id)));
    let (_, table, _) = run(&deploy("mode: global"), &json!(nodes).to_string(), &[], "");
    assert_eq!(table.lines().nth(2), Some(r"s.2   n\u{1b}[2J\n (two)"));
}
