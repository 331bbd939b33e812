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
fn a_setting_that_needs_another_gets_a_note() {
    let trace = read("submit,duration,tenant,cpus\n0,1,a,1\n", "cpus\n1\n");
    for (line, note) in [
        (r#""configure","min_runtime":5"#, r#""min_runtime" has no effect without "preemption""#),
        (
            r#""simulate","grace_seconds":5"#,
            r#""grace_seconds" has no effect without "preemption""#,
        ),
        (r#""set_jobs","preemptible":true"#, r#""preemptible" has no effect without "preemption""#),
        (r#""configure","preemption":true"#, "No job is preemptible"),
        (r#""configure","bookings":2"#, r#""bookings" has no effect without "hold_after""#),
        (r#""configure","hold_limit":2"#, r#""hold_limit" has no effect without "hold_after""#),
        (r#""configure","usage_half_life":2"#, "has no effect under fifo"),
        (r#""set_jobs","strategy":"spread""#, r#""strategy" has no effect on one machine"#),
        (r#""set_jobs","topology":{"required":"hostname"}"#, r#""topology" has no effect"#),
        (r#""set_jobs","role":"b","priority":1"#, r#"roles that have no jobs: "b""#),
    ] {
        let policy = policy(&format!(r#"{{"op":{line}}}"#)).ordering(Ordering::Fifo);
        let run = trace.run(&policy).unwrap();
        assert!(matches!(run.notes(), [only] if only.contains(note)), "{:?}", run.notes());
    }
}

#[test]
fn a_bad_policy_is_refused_with_the_cause() {
    for (line, cause) in [
        (r#""set_jobs","preemptable":true"#, "line 2: set_jobs.preemptable: unknown field"),
        (r#""set_jobs","strategy":"best""#, "set_jobs.strategy: unknown variant `best`"),
        (r#""set_jobs","priority":1.5"#, "set_jobs.priority: invalid type"),
        (r#""set_jobs","role":"a b""#, "line 2: role \"a b\" holds white space"),
        (r#""set_jobs","topology":"rack""#, r#"expected levels such as {"preferred":"rack"}"#),
        (r#""set_jobs","topology":{"required":"row"}"#, "line 2: \"row\" is not a level"),
        (r#""set_jobs","topology":{"required":"rack","preferred":"block"}"#, "is wider"),
        (
            r#""simulate","grace_seconds":-1"#,
            "line 2: simulate.grace_seconds: -1.0 seconds is negative",
        ),
        (r#""simulate","nodes_per":{"rack":0}"#, "simulate.nodes_per.rack: invalid value"),
        (r#""simulate","nodes_per":{"row":4}"#, "nodes_per: \"row\" is not a level"),
        (r#""simulate","nodes_per":{"block":6,"rack":4}"#, "is not a multiple of the 4"),
    ] {
        let first = r#"{"op":"configure","topology":["block","rack"]}"#;
        let text = Input::text("p", format!("{first}\n{{\"op\":{line}}}")).unwrap();
        let message = Policy::read(&text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
    let folder = with_policies().and("p", r#"{"op":"configure","hold_limit":0.001}"#);
    folder.refuses(&format!("{CSV} --policy p"), "hold_limit of at least 1 second");
}

#[test]
fn each_job_gets_a_row_in_which_no_text_is_a_formula() {
    let folder = Folder::with_jobs(format!("{JOBS}=1+1;-2,30,1,@x,1,9,1\n"));
    folder.text(&format!("{CSV} --jobs out.csv"));
    let expected = "\
policy,ordering,line,id,tenant,user,submit_seconds,start_seconds,end_seconds,wait_seconds,\
duration_seconds,never_placed,nodes,tasks,racks,evictions,lost_seconds,interruptions,cpus_per_task,mem_per_task
,drf,2,j1,eng/web,,0,0,100,0,100,,1,2,,0,0,0,1,512
,drf,3,j2,eng/ml,,10,100,150.5,90,50.5,,1,4,,0,0,0,1,512
,drf,4,j3,ops,,20,20,50,0,30,,1,1,,0,0,0,1,512
,drf,5,'=1+1;'-2,'@x,,30,,,,1,too large for the nodes,0,1,,0,0,0,9,1
";
    assert_eq!(std::fs::read_to_string(folder.0.path().join("out.csv")).unwrap(), expected);
}

#[test]
fn an_input_is_not_overwritten() {
    Folder::with_jobs(JOBS).refuses(&format!("{CSV} --jobs jobs.csv"), "jobs.csv is an input");
}

#[test]
fn a_preset_is_named_by_a_flag_or_in_a_policy() {
    // Under the preset the large job books the node in time. Without it, small ones keep it out.
    let small: String = (0..12).map(|n| format!("{},3600,a,4\n", n * 1800)).collect();
    let folder =
        Folder::with("jobs.csv", format!("submit,duration,tenant,gpus\n10,60,b,8\n{small}"))
            .and("nodes.csv", "gpus\n8\n")
            .and("p", r#"{"op":"configure","preset":"shared_gpus"}"#);
    let [plain, flag, file] = ["--preset plain", "--preset shared_gpus", "--policy p"]
        .map(|policy| folder.wait_of("b", &format!("{CSV} {policy}")));
    assert!(flag == file && flag < plain, "{plain}, {flag} and {file}");
    folder.refuses(&format!("{CSV} --preset best"), "`shared_gpus`");
}

#[test]
fn a_limit_may_name_a_model() {
    let trace =
        read("submit,duration,tenant,gpus\n0,10,a,8\n0,10,a,8\n", "gpus,model\n8,A100\n8,H100\n");
    let text = r#"{"op":"configure","quota_by":{"gpus":"model"}}
        {"op":"set_quota","role":"a","limits":"gpus/h100:0"}"#;
    assert_eq!(starts(&trace, text), [0.0, 10.0]);
    assert_eq!(trace.run(&policy(text)).unwrap().notes(), [""; 0]);
}
