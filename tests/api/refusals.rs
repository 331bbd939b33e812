use fairshard::log::Replay;
use fairshard::{AgentSpec, Allocator, Answer, Config, ErrorKind, FrameworkSpec, Refuse};

use crate::{read, run, snapshot};

#[test]
fn a_bad_line_names_its_cause_and_changes_nothing() {
    let mut replay = Replay::new(Config::default());
    run(&mut replay, read("state.jsonl").lines());
    let before = snapshot(&replay);
    for (line, cause) in [
        (r#"{"op":"alocate"}"#, r#"unknown op "alocate""#),
        (r#"{"op":"advance","secs":1}"#, "unknown field `secs`"),
        (r#"{"op":"advance","seconds":"1"}"#, "advance.seconds"),
        (r#"{"op":"advance","seconds":-1}"#, "negative"),
        (r#"{"op":"advance","seconds":1e300}"#, "285 years"),
        (r#"{"op":"configure","bookings":"many"}"#, "many"),
        (r#"{"op":"add_agent","agent":"a1","resources":"cpus:1"}"#, "already an agent"),
        (r#"{"op":"add_agent","agent":"x","resources":"mem:8GB"}"#, "no unit"),
        (
            r#"{"op":"add_agent","agent":"x","resources":"new:1","used":[{"framework":"db","resources":"new:2"}]}"#,
            "only new:1",
        ),
        (
            r#"{"op":"add_framework","framework":"x","suppressed_roles":["a"]}"#,
            "not one of its roles",
        ),
        (
            r#"{"op":"suppress","framework":"web","roles":["ops","batch"]}"#,
            "does not subscribe to role batch",
        ),
        (
            r#"{"op":"release","framework":"web","role":"eng","agent":"a1","resources":"cpus:6"}"#,
            "only cpus:1",
        ),
        (r#"{"op":"decline","framework":"batch","agent":"a1"}"#, "no unanswered offer"),
        (r#"{"op":"set_weight","role":"eng","weight":0}"#, "weight 0"),
        (
            r#"{"op":"set_quota","role":"eng","limits":"cpus:1"}"#,
            "eng/ml, the guarantees beneath eng",
        ),
        (
            r#"{"op":"set_quota","role":"eng/ml/x","guarantees":"cpus:3"}"#,
            "eng/ml/x, the guarantees beneath eng/ml",
        ),
        (
            r#"{"op":"request","framework":"web","request":"r","resources":"cpus:1"}"#,
            "role must be named",
        ),
        (r#"{"op":"finish","framework":"batch","task":"fill.9"}"#, "no running task"),
        (
            r#"{"op":"apply","agent":"a1","operations":[{"type":"unreserve","resources":"disk(ops):1"}]}"#,
            "no dynamic reservation",
        ),
    ] {
        let error = replay.apply(line).unwrap_err().to_string();
        assert!(error.contains(cause), "{line}: {error}");
        assert!(snapshot(&replay) == before, "{line}");
    }
    replay.allocator().check_invariants().unwrap();
}

#[test]
fn a_stale_id_is_never_someone_elses() {
    let mut allocator = Allocator::default();
    let add = |allocator: &mut Allocator| {
        allocator.add_agent(AgentSpec::new("a", "cpus:1".parse().unwrap())).unwrap()
    };
    allocator.add_framework(FrameworkSpec::new("f")).unwrap();
    let old = add(&mut allocator);
    let offer = allocator.allocate().offers.remove(0);
    assert_eq!(allocator.remove_agent(old).unwrap().offers, std::slice::from_ref(&offer));
    add(&mut allocator);
    let new = allocator.allocate().offers.remove(0);
    assert_eq!(allocator.deactivate_agent(old).unwrap_err().kind(), ErrorKind::NotFound);
    let answers = [new.id, offer.id].map(|id| Answer::decline(id, Refuse::NONE));
    assert_eq!(allocator.answer_all(&answers).unwrap_err().kind(), ErrorKind::NotFound);
    assert_eq!(allocator.offers(new.framework).unwrap(), [new]);
}

#[test]
fn a_job_that_makes_no_sense_is_refused_with_the_cause() {
    let mut replay = Replay::new(Config::default().topology(["block", "rack"]));
    replay.apply(r#"{"op":"add_agent","agent":"n","resources":"gpu:{a}"}"#).unwrap();
    replay.apply(r#"{"op":"add_framework","framework":"f"}"#).unwrap();
    let part = r#"{"part":"p","resources":"gpu:1"}"#;
    let requests = [
        (
            r#""resources":"gpu:1","gang":true,"topology":{"required":"row"}"#,
            "block, rack, hostname",
        ),
        (
            r#""resources":"gpu:1","gang":true,"topology":{"required":"rack","preferred":"block"}"#,
            "wider",
        ),
        (r#""resources":"gpu:1","gang":false,"topology":{"required":"rack"}"#, "set `gang`"),
        (r#""resources":"gpu:1","gang":true,"count":2,"min_count":3"#, "more than the count"),
        (r#""resources":"gpu:1","gang":true,"min_count":0"#, "at least 1"),
        (r#""resources":"gpu:1","duration":0"#, "duration is 0"),
        (r#""resources":"gpu:1","tolerates":[""]"#, "taint is empty"),
        (r#""parts":[]"#, "is empty"),
        (&format!(r#""resources":"gpu:1","parts":[{part}]"#), "in place of"),
        (&format!(r#""parts":[{part},{part}]"#), "two parts"),
        (&format!(r#""parts":[{}]"#, [part; 65].join(",")), "too many parts"),
    ];
    let adoptions = [(r#"{"gpu":{"a":1}}"#, "between 0 and 1"), (r#"{"gpu":{"b":0.5}}"#, "has no")];
    let request = |fields| format!(r#"{{"op":"request","framework":"f","request":"j",{fields}}}"#);
    let adoption = |fractions| {
        format!(
            r#"{{"op":"adopt","framework":"f","task":"j.1","agent":"n","resources":"","fractions":{fractions}}}"#
        )
    };
    let lines = requests.map(|(fields, cause)| (request(fields), cause)).into_iter();
    let before = snapshot(&replay);
    for (line, cause) in
        lines.chain(adoptions.map(|(fractions, cause)| (adoption(fractions), cause)))
    {
        let error = replay.apply(&line).unwrap_err().to_string();
        assert!(error.contains(cause) && snapshot(&replay) == before, "{line}: {error}");
    }
    for (setting, cause) in [
        (r#""topology":["rack","rack"]"#, "twice"),
        (r#""hold_limit":0"#, "is 0"),
        (r#""bookings":1000000"#, "limit"),
    ] {
        let line = format!(r#"{{"op":"configure",{setting}}}"#);
        let error = Replay::new(Config::default()).apply(&line).unwrap_err().to_string();
        assert!(error.contains(cause), "{line}: {error}");
    }
}
