//! The limits on all the constraints of one call.

use fairshard::log::{Command, Replay};
use fairshard::service::{Error, Options, Service};
use fairshard::store::Store;
use fairshard::{
    Allocator, Config, Constraint, Constraints, ErrorKind, Field, FrameworkSpec, Limits, Part,
    Request, Resources,
};
use serde_json::{Value, json};

use crate::{run, snapshot};

/// So many different patterns of about a mebibyte each.
fn large(tag: &str, count: usize) -> Constraints {
    let one = |n| Constraint::matches(Field::Hostname, &format!(r"\pL{{20}}{tag}{n}")).unwrap();
    Constraints::all((0..count).map(one)).unwrap()
}

/// The longest list of one kind of test.
fn full(test: fn(Field<'_>, &str) -> fairshard::Result<Constraint>, tag: usize) -> Constraints {
    let one = |n| test(Field::Hostname, &format!("host-{tag}-{n}.*")).unwrap();
    Constraints::all((0..Limits::CLAUSES).map(one)).unwrap()
}

fn cpu() -> Resources {
    "cpus:1".parse().unwrap()
}

fn parts(lists: impl IntoIterator<Item = Constraints>) -> Vec<Part> {
    let part = |(n, list)| Part::new(format!("p{n}"), cpu()).constraints(list);
    lists.into_iter().enumerate().map(part).collect()
}

/// A framework `f`, whose request `r` has used three quarters of the limit.
fn nearly_full() -> Replay {
    let mut allocator = Allocator::default();
    let id = allocator.add_framework(FrameworkSpec::new("f")).unwrap();
    allocator.request(id, Request::new("r", cpu()).constraints(large("a", 3))).unwrap();
    allocator.into()
}

fn lines_past_the_limit() -> [Value; 7] {
    let (a, b) = (large("a", 3), large("b", 3));
    let request = |mut fields: Value| {
        (fields["op"], fields["framework"]) = ("request".into(), "f".into());
        fields["request"] = "s".into();
        fields
    };
    let framework = |op, name| json!({"op": op, "framework": name, "roles": ["*", "x"], "constraints": {"*": a, "x": b}});
    let whole = request(json!({"resources": "cpus:1", "constraints": a, "prefer": b}));
    let recorded = Command::parse_stored(&whole.to_string()).unwrap().unwrap().to_string();
    [
        whole,
        request(json!({"parts": parts([a.clone(), b.clone()])})),
        request(json!({"parts": parts((0..17).map(|tag| full(Constraint::equals, tag)))})),
        json!({"op": "amend", "framework": "f", "request": "r", "prefer": b}),
        json!({"op": "piece", "text": recorded, "last": true}),
        framework("add_framework", "g"),
        framework("update_framework", "f"),
    ]
}

#[test]
fn every_call_in_rust_that_takes_constraints_bounds_their_total() {
    let mut replay = nearly_full();
    let (before, allocator) = (snapshot(&replay), replay.allocator_mut());
    let (id, a, b) = (allocator.framework_id("f").unwrap(), large("a", 3), large("b", 3));
    let spec = |name| {
        let spec = FrameworkSpec::new(name).roles(["x", "y"]);
        spec.constraints("x", a.clone()).constraints("y", b.clone())
    };
    let gang = |lists: Vec<_>| Request::of_parts("s", parts(lists));
    let small = || (0..3).map(|tag| full(Constraint::matches, tag));
    for result in [
        allocator.request(id, Request::new("s", cpu()).constraints(a.clone()).prefer(b.clone())),
        allocator.request(id, gang(vec![a.clone(), b.clone()])),
        allocator
            .request(id, gang(vec![large("b", 1), Constraints::default()]).constraints(a.clone())),
        allocator.request(id, gang(small().collect())),
        allocator.amend(id, "r", |request| request.prefer(b.clone())),
        allocator.add_framework(spec("g")).map(drop),
        allocator.update_framework(id, spec("f")).map(drop),
    ] {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::LimitExceeded);
    }
    assert!(snapshot(&replay) == before);
}

#[test]
fn a_full_list_of_plain_patterns_fits_however_many_parts_or_roles_share_it() {
    let (mut allocator, list) = (Allocator::default(), full(Constraint::matches, 0));
    let add_role =
        |spec: FrameworkSpec, role: String| spec.role(&role).constraints(role, list.clone());
    let spec = (0..100).map(|n| format!("r{n}")).fold(FrameworkSpec::new("f"), add_role);
    let id = allocator.add_framework(spec).unwrap();
    let gang = Request::of_parts("s", parts(vec![list; Limits::PARTS]));
    allocator.request(id, gang.role("r0")).unwrap();
    assert_eq!(allocator.requests(id).unwrap()[0].wanted, Limits::PARTS as u64);
}

#[test]
fn a_new_line_past_the_limit_is_refused_by_a_replay_and_by_the_service() {
    let mut replay = nearly_full();
    let before = snapshot(&replay);
    let service = Service::start(replay.allocator().clone(), Options::default()).unwrap();
    for line in lines_past_the_limit() {
        let command = Command::parse(&line.to_string()).unwrap().unwrap();
        let error = replay.reply(command.clone()).unwrap_err();
        assert!(error.kind() == ErrorKind::LimitExceeded && snapshot(&replay) == before, "{error}");
        assert!(matches!(service.handle().execute(command), Err(Error::Refused(_))), "{line}");
    }
}

/// The last pattern is not valid, so reaching it would give another error.
#[test]
fn parsing_stops_at_the_limit_and_does_not_compile_the_rest() {
    let slow_to_fold = format!("(?i){}(", r"\p{Any}".repeat(100));
    let many = (0..255).map(|n| format!(r"\pL{{20}}unseen{n}")).chain(["(".into()]);
    let tables = (0..255).map(|n| format!("{}{n}", r"\pL{0}".repeat(160))).chain(["(".into()]);
    for patterns in [many.collect(), tables.collect(), vec![slow_to_fold]] {
        let list = Vec::from_iter(patterns.iter().map(|p| json!({"field": "zone", "matches": p})));
        let line = json!({"op": "amend", "framework": "f", "request": "r", "prefer": [list]});
        let error = Command::parse(&line.to_string()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded, "{error}");
        assert!(error.to_string().contains("the patterns together"), "{error}");
    }
}

#[test]
fn what_was_stored_past_the_limit_opens_and_can_be_amended() {
    let directory = tempfile::tempdir().unwrap();
    let (mut store, allocator) = Store::open(&directory, Config::default()).unwrap();
    let mut replay = Replay::from(allocator);
    let request = json!({"op": "request", "framework": "f", "request": "r", "resources": "cpus:1", "constraints": large("a", 3)});
    let first = [json!({"op": "add_framework", "framework": "f"}), request];
    for line in first.into_iter().chain(lines_past_the_limit()) {
        run(&mut replay, [&*line.to_string()]);
        store.note(replay.allocator_mut());
    }
    store.close().unwrap();

    let restored = Allocator::restore(&snapshot(&replay)[..], 1).unwrap();
    for mut allocator in [restored, Store::open(&directory, Config::default()).unwrap().1] {
        let id = allocator.framework_id("f").unwrap();
        assert_eq!(allocator.requests(id).unwrap(), replay.allocator().requests(id).unwrap());
        allocator.amend(id, "r", |request| request.role("*").priority(1)).unwrap();
        let error = allocator.amend(id, "r", |request| request.prefer(large("b", 4))).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::LimitExceeded);
    }
}
