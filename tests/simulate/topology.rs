//! Strategies, and the racks that jobs span.

use super::*;

/// The nodes of one rack are not next to each other in the file.
const RACKS: &str = "node,gpus,Rack\na,8,r 1\nb,8,r;1\nc,8,r 1\nd,8,r;1\n";
const PAIR: &str = "submit,duration,tenant,tasks,gpus\n0,100,a,2,8\n";
const BY_LABEL: &str = "{\"op\":\"configure\",\"topology\":[\"rack\"]}\n";

fn asking(topology: &str, levels: Value) -> String {
    format!("{topology}\n{}", json!({ "op": "set_jobs", "topology": levels }))
}

fn racks(trace: &Trace, text: &str) -> Vec<Option<usize>> {
    trace.run(&policy(text)).unwrap().jobs().map(|job| job.racks).collect()
}

#[test]
fn a_preferred_level_keeps_a_job_in_one_rack_of_the_nodes_column() {
    let trace = read(PAIR, RACKS);
    assert_eq!(racks(&trace, ""), [Some(2)]);
    assert_eq!(racks(&trace, &asking(BY_LABEL, json!({ "preferred": "rack" }))), [Some(1)]);
    assert_eq!(racks(&read(PAIR, GPU_NODES), ""), [None]);
}

#[test]
fn a_required_level_makes_a_job_wait_for_a_whole_rack_or_for_ever() {
    let jobs = "submit,duration,tenant,tasks,gpus\n0,50,a,1,8\n0,70,a,1,8\n1,9,a,2,8\n99,9,a,3,8\n";
    // With this strategy the first two jobs are in different racks.
    let first_fit = format!("{BY_LABEL}{}", json!({ "op": "set_jobs", "strategy": "first_fit" }));
    let (trace, required) = (read(jobs, RACKS), asking(&first_fit, json!({ "required": "rack" })));
    assert_eq!(starts(&trace, BY_LABEL), [0.0, 0.0, 1.0, 99.0]);
    assert_eq!(starts(&trace, &required), [0.0, 0.0, 50.0, -1.0]);
    let run = trace.run(&policy(&required)).unwrap();
    assert_eq!(run.jobs().last().unwrap().never_placed, Some("no room where the topology allows"));
}

#[test]
fn a_generated_topology_takes_the_nodes_in_order() {
    let jobs = "submit,duration,tenant,tasks,gpus\n0,9,a,1,8\n1,9,a,4,8\n";
    let trace = read(jobs, "count,gpus\n8,8\n");
    let generated = r#"{"op":"simulate","nodes_per":{"rack":2,"zone":4}}"#;
    assert_eq!(racks(&trace, generated), [Some(1), Some(3)]);
    let levels = json!({ "required": "zone", "preferred": "rack" });
    let run = trace.run(&policy(&asking(generated, levels))).unwrap();
    let expected =
        json!({ "level": "rack", "jobs": 1, "jobs_across_racks": 1, "mean_spanned": 2.0 });
    assert_eq!(json!(run.figures().racks), expected);
}

#[test]
fn racks_of_one_name_in_two_blocks_are_two() {
    let trace = read(PAIR, "gpus,block,rack\n8,x,1\n8,y,1\n");
    assert_eq!(racks(&trace, r#"{"op":"configure","topology":["block","rack"]}"#), [Some(2)]);
}

#[test]
fn a_level_that_nodes_lack_is_refused_or_pointed_out() {
    let folder = Folder::with("jobs.csv", PAIR).and("p", BY_LABEL).and("nodes.csv", GPU_NODES);
    let args = format!("{CSV} --policy p");
    folder.refuses(&args, "under p: no node is in a \"rack\"");
    let folder = folder.and("nodes.csv", format!("{RACKS}e,8,\n"));
    assert!(folder.text(&args).contains("Nodes that are in no \"rack\": 1 of 5."));
    assert!(folder.report(&args).contains("<h2>Racks spanned</h2>"));
}

#[test]
fn the_strategy_decides_whether_small_jobs_leave_a_node_free() {
    let trace = read("submit,duration,tenant,gpus\n0,50,a,1\n0,50,a,1\n1,9,a,8\n", GPU_NODES);
    let under = |name| starts(&trace, &json!({ "op": "set_jobs", "strategy": name }).to_string());
    assert_eq!(under("pack")[2], 1.0);
    assert_eq!(under("least_waste")[2], 1.0);
    let spread = format!("submit,duration,tenant,tasks,gpus\n{}", "0,50,a,2,1\n1,9,a,1,8\n");
    let spread = starts(&read(&spread, GPU_NODES), r#"{"op":"set_jobs","strategy":"spread"}"#);
    assert_eq!(spread, [0.0, 50.0]);
}
