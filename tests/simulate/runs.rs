//! Running several policies, stopping one, and the time over which use is measured.

use std::ops::ControlFlow;

use super::*;

#[test]
fn use_is_measured_while_jobs_arrive() {
    let jobs = "submit,duration,tenant,gpus\n0,10,a,4\n0,100000,a,2\n100,10,a,1\n";
    let trace = read(jobs, "gpus\n8\n");
    let figures = trace.run(&Policy::default()).unwrap().figures().clone();
    assert_eq!((figures.measured_seconds, figures.makespan_seconds), (100.0, 100_000.0));
    assert_eq!((figures.utilization, figures.hours.total), (0.3, 800.0 / 3600.0));
}

#[test]
fn threads_change_no_figure_and_each_run_has_its_line() {
    let folder = Folder::with_jobs(JOBS);
    let [one, three] = [1, 3].map(|threads| {
        folder.run(&format!("{CSV} --ordering drf,fifo,fair,random --json --threads {threads}"))
    });
    assert!(one.status.success() && one.stdout == three.stdout);
    let printed = String::from_utf8(three.stderr).unwrap();
    for ordering in ["drf", "fifo", "fair", "random"] {
        assert!(
            printed.contains(&format!("\n{ordering}: cpus used 71.8%, mean wait 30.0 s")),
            "{printed}"
        );
    }
}

#[test]
fn a_run_has_printed_its_figures_before_a_later_one_fails() {
    let folder = Folder::with_jobs(JOBS).and("p", r#"{"op":"configure","topology":["row"]}"#);
    let args = format!("{CSV} --preset plain --policy p --threads 1");
    folder.refuses(&args, "plain: cpus used 71.8%");
    folder.refuses(&args, "under p: no node is in a \"row\"");
}

#[test]
fn a_run_stops_when_it_is_told_to() {
    let (trace, mut calls) = (read(JOBS, NODES), 0);
    let run = trace.run_until_stopped(&Policy::default(), |_| {
        calls += 1;
        ControlFlow::Break(())
    });
    assert!(run.unwrap().is_none());
    assert_eq!(calls, 1);
}
