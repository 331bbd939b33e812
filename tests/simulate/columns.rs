//! Headings, units, dates and quotes in any table.

use super::*;

#[test]
fn resources_are_matched_by_meaning_and_cells_may_have_units() {
    let jobs = "submit,duration,tenant,cpu,memory\n0,100,a,500m,48Gi\n0,1h 30m,b,2,8GB\n";
    let expected =
        ["a at 0 for 100: 1 x cpus:0.5;mem:49152", "b at 0 for 5400: 1 x cpus:2;mem:8192"];
    assert_eq!(described(&read(jobs, GPU_NODES)), expected);
    assert_eq!(described(&read(jobs, "cores,RAM (GB)\n16,64\n")), expected);
}

#[test]
fn a_name_that_both_files_share_is_kept() {
    let trace = read(
        "submit,duration,tenant,gpu,mem_gb,seats\n0,1,a,1,512Mi,2\n",
        "gpu,mem_gb,seats\n2,8,4\n",
    );
    assert_eq!(described(&trace), ["a at 0 for 1: 1 x gpu:1;mem_gb:0.5;seats:2"]);
}

#[test]
fn what_plainly_is_a_resource_is_never_dropped() {
    let jobs = "submit,duration,tenant,cpus,memory\n0,1,a,1,1Gi\n";
    assert_refused(reader(jobs, "cpus\n4\n"), "line 2: the job asks for \"mem\"");
    assert!(reader(jobs, "cpus\n4\n").column("memory", "ignore").read().is_ok());
    let twice = jobs.replace("cpus", "mem");
    assert_refused(reader(&twice, GPU_NODES), "\"mem\" and \"memory\" both give mem");
}

#[test]
fn remarks_under_a_known_heading_stay_remarks() {
    let jobs = "submit,duration,tenant,cpus,priority,nodes,state,start,name\n\
                0,0,a,1,high,n1,PENDING,,x\n0,0,a,1,low,n2,PENDING,,x\n";
    assert_eq!(read(jobs, GPU_NODES).job_count(), 2);
}

#[test]
fn columns_can_be_mapped_ignored_and_assumed() {
    let folder = Folder::with("jobs.csv", "Queued,took,lab,size,cpus\n0,2,x,64,a\n60,1,y,64,b\n")
        .and("nodes.csv", "box,space\nn,65536\n");
    let mapped = format!(
        "{CSV} --column queued=submit --column lab=tenant --column size=mem_gb \
         --column cpus=ignore --node-column space=mem"
    );
    assert_eq!(folder.wait_of("y", &format!("{mapped} --column took=duration_minutes")), 60.0);
    assert_eq!(folder.wait_of("y", &format!("{mapped} --assume duration=100")), 40.0);
    let account = folder.run(&format!("{mapped} --assume duration=100")).stderr;
    let account = String::from_utf8(account).unwrap();
    assert!(
        account.contains("lab: tenant") && account.contains("ignored: took, cpus"),
        "{account}"
    );
    folder.refuses(&format!("{mapped} --column duration=took"), "no column \"duration\" to map");
    folder.refuses(&format!("{mapped} --column took=length"), "\"length\" is no resource");
}

#[test]
fn identical_nodes_need_no_file() {
    let figures = Folder::with_jobs(JOBS).figures("jobs.csv --cluster count=1,cpus=4,mem=4Gi");
    assert_eq!(figures["mean_wait_seconds"], 30.0);
}

#[test]
fn dates_are_read_when_they_have_one_reading() {
    let jobs = |first: &str, second: &str| {
        reader(&format!("submit,duration,tenant,gpus\n{first},1,a,1\n{second},1,a,1\n"), GPU_NODES)
    };
    let second_submit = |reader: TraceReader| described(&reader.read().unwrap()).remove(1);
    let after_a_day = "a at 86400 for 1: 1 x gpus:1";
    assert_eq!(second_submit(jobs("2024-02-29", "2024/3/1 0:00")), after_a_day);
    assert_eq!(
        second_submit(jobs("2024-02-29 00:00:00 UTC", "2024-03-01T02:00+02:00")),
        after_a_day
    );
    assert_eq!(
        second_submit(jobs("01/02/2024", "02/02/2024").date_format("%d/%m/%Y")),
        after_a_day
    );
    for [first, second] in [
        ["2024/2/29 1:00 PM", "2024.03.01 13:00:00.000"],
        ["2024-02-29 01:00:00 +0100 CET", "2024-03-01 09:00 Asia/Tokyo"],
        ["20240229.0", "20240301.0"],
        ["20240229080000", "20240301080000"],
    ] {
        assert_eq!(second_submit(jobs(first, second)), after_a_day, "{first}");
    }
    let zoned = jobs("29.2.2024 0 UTC", "1.3.2024 9 Asia/Tokyo").date_format("%d.%m.%Y %H %Q");
    assert_eq!(second_submit(zoned), after_a_day);
    assert_refused(jobs("01/02/2024", "02/02/2024"), "--date-format");
    assert_refused(jobs("2024-03-01 08:00", "2024-03-01 08:00Z"), "a date without a zone");
    assert_refused(jobs("2024-03-01", "5"), "write them all in one way");
}

#[test]
fn a_cell_with_two_readings_is_refused() {
    let jobs =
        |cells: &str| reader(&format!("submit,tenant,duration,mem\n0,a,{cells}\n"), GPU_NODES);
    assert_refused(jobs("01:30,1"), "\"01:30\" is ambiguous");
    assert_refused(jobs("1,500m"), "\"500m\" is ambiguous");
    assert_refused(jobs("1,\"1,024Mi\""), "\"1,024Mi\" is ambiguous");
}

#[test]
fn a_quote_that_is_never_closed_swallows_no_job() {
    let jobs = "submit,duration,tenant,cpus,note\n0,10,a,1,ok\n1,10,a,1,\"big run\n2,10,b,1,ok\n";
    let cause = "line 3: the quote before \"big run\" is never closed";
    assert_refused(reader(jobs, GPU_NODES), cause);
    assert_refused(reader(&format!("{jobs}3,10,b,1,\"ok\"\n"), GPU_NODES), cause);
    let closed = jobs.replace("big run", "big \"\"run\"\"\nof two lines\"");
    assert_eq!(read(&closed, GPU_NODES).job_count(), 3);
}

#[test]
fn a_space_before_a_quote_makes_no_other_tenant() {
    let trace = read("submit, duration, tenant, cpus\n0, 10, \"a\", 1\n0,10,a,1\n", GPU_NODES);
    assert_eq!(trace.tenants().collect::<Vec<_>>(), ["a"]);
}

#[test]
fn a_spreadsheets_day_numbers_are_not_taken_for_seconds() {
    let jobs = || {
        reader("submit,duration,user,gpus\n45352.25,1,Ann Lee,1\n45352.5,1,Ann Lee,1\n", GPU_NODES)
    };
    assert_refused(jobs(), "day numbers");
    let trace = jobs().column("submit", "submit_days").read().unwrap();
    assert_eq!(described(&trace)[1], "Ann Lee at 21600 for 1: 1 x gpus:1");
}

#[test]
fn a_last_row_of_totals_is_no_job() {
    let jobs = "name,submit,duration,cpus\ntotal,0,9,1\nb,0,9,1\n";
    assert_eq!(read(jobs, GPU_NODES).job_count(), 2);
    let summed = format!("{jobs}Total,0,18,2\n");
    assert_refused(reader(&summed, GPU_NODES), "line 4: \"Total\" looks like a sum");
}

#[test]
fn names_that_look_alike_are_pointed_out() {
    for other in ["CAFÉ", "café.", "cafe\u{301}", "ｃａｆé"] {
        let jobs = format!("submit,duration,tenant,gpus\n0,1,café,1\n0,1,{other},1\n");
        assert_noted(&read(&jobs, GPU_NODES), "look alike, but count as two");
    }
}

fn table(headings: &'static str) -> impl Strategy<Value = String> {
    let cells = "|0|1|2|16|-1|0.5|1e12|1e300|nan|9e9|500m|4Gc|2K|é|\"|a+|1-02:03:04|2024-03-01|\
                 9999-12-31 23:59:59-23:00|gres/gpu:a=1|gpu:4294967295|node=0|1.batch|PENDING|BE";
    let among = |words: &'static str| prop::sample::select(words.split('|').collect::<Vec<_>>());
    let cell = prop_oneof![4 => Just("1"), 1 => among(cells)];
    let headings = prop::collection::btree_set(among(headings), 3..7);
    (headings, prop::collection::vec(cell, 14)).prop_map(|(headings, cells)| {
        let rows = cells.chunks(7).map(|row| row[..headings.len()].join(","));
        let rows: Vec<_> = rows.collect();
        format!("{}\n{}\n", Vec::from_iter(headings).join(","), rows.join("\n"))
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(6),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_table_causes_a_panic(
        jobs in table("submit|duration|tenant|user|start|end|jobid|nnodes|tasks|cpus|num_gpu|\
                       gpu_milli|mem_per_cpu|reqmem|alloctres|reqgres|model|qos|timelimit|x"),
        nodes in table("cpus|mem|gpus|model|taints|x"),
    ) {
        let reader = reader(&jobs, &nodes).assume("arrival", "0").assume("elapsed", "1");
        if let Ok(trace) = reader.read() {
            let _ = trace.run(&Policy::default());
        }
    }
}
