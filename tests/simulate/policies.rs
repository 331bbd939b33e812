//! Several policies in one run, and the row for each job.

use super::*;

fn with_policies() -> Folder {
    Folder::with_jobs(JOBS).and("plain", "").and("holds", r#"{"op":"configure","hold_after":5}"#)
}

#[test]
fn each_policy_runs_under_each_ordering() {
    let args = format!("{CSV} --policy plain --policy holds --ordering drf,fifo");
    let runs: Vec<Value> =
        serde_json::from_str(&with_policies().text(&format!("{args} --json"))).unwrap();
    let brief = |run: &Value| {
        json!([run["policy"], run["ordering"], run["tenants"]["ops"]["mean_wait_seconds"]])
    };
    let expected = json!([
        ["plain", "drf", 0.0],
        ["plain", "fifo", 0.0],
        ["holds", "drf", 130.5],
        ["holds", "fifo", 130.5]
    ]);
    assert_eq!(runs.iter().map(brief).collect::<Value>(), expected);
    assert!(with_policies().report(&args).contains("<figcaption>holds fifo<"));
}

#[test]
fn a_setting_that_is_ignored_or_overridden_gets_a_note() {
    let policy = r#"{"op":"configure","offer_timeout":3,"ordering":"fair","seed":4}"#;
    let text =
        with_policies().and("odd", policy).text(&format!("{CSV} --policy plain --policy odd"));
    assert!(text.contains("odd: The policy's setting \"offer_timeout\" has no effect"), "{text}");
    assert!(text.contains("\"ordering\" of \"fair\" is overridden by \"drf\""), "{text}");
    assert!(!text.contains("seed"), "{text}");
}

#[test]
fn each_job_gets_a_row_in_which_no_text_is_a_formula() {
    let folder = Folder::with_jobs(format!("{JOBS}=1+1;-2,30,1,@x,1,9,1\n"));
    folder.text(&format!("{CSV} --jobs out.csv"));
    let expected = "\
policy,ordering,line,id,tenant,user,submit_seconds,start_seconds,end_seconds,wait_seconds,\
duration_seconds,never_placed,nodes,tasks,cpus_per_task,mem_per_task
,drf,2,j1,eng/web,,0,0,100,0,100,,1,2,1,512
,drf,3,j2,eng/ml,,10,100,150.5,90,50.5,,1,4,1,512
,drf,4,j3,ops,,20,20,50,0,30,,1,1,1,512
,drf,5,'=1+1;'-2,'@x,,30,,,,1,too large for the nodes,0,1,9,1
";
    assert_eq!(std::fs::read_to_string(folder.0.path().join("out.csv")).unwrap(), expected);
}

#[test]
fn an_input_is_not_overwritten() {
    Folder::with_jobs(JOBS).refuses(&format!("{CSV} --jobs jobs.csv"), "jobs.csv is an input");
}
