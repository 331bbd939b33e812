//! Ranges, attributes, constraints and Mesos's JSON.

use allocation_counter::measure;
use fairshard::log::Replay;
use fairshard::{
    AgentSpec, Allocator, Attributes, Config, Constraint, Constraints, Field, FrameworkSpec, Quota,
    Request, Resource, Resources,
};
use serde_json::{Value, json};

use crate::{data, run, snapshot};

const K: Field<'_> = Field::Attribute("k");

fn ports(ports: impl IntoIterator<Item = u64>) -> Resources {
    Resource::ranges("ports", ports.into_iter().map(|port| port..=port)).unwrap().into()
}

#[test]
fn taking_or_returning_a_port_does_not_copy_the_other_fragments() {
    let all = ports((0..15_000).map(|n| 2 * n));
    for one in [ports([0]), ports([15_000]), ports([29_998])] {
        let mut back = Resources::default();
        let used = measure(|| back = all.checked_sub(&one).unwrap().checked_add(&one).unwrap());
        assert_eq!(back, all);
        assert!(used.bytes_total < 10_000, "{one}: {} bytes", used.bytes_total);
    }
    assert!(size_of::<Resource>() <= 32);
}

/// Whether an agent with these attributes passes the constraint for an offer, and for a request.
fn passes(attributes: Attributes, constraint: Constraint) -> (bool, bool) {
    let (mut allocator, cpu) = (Allocator::default(), "cpus:1".parse::<Resources>().unwrap());
    let constraints = Constraints::all([constraint]).unwrap();
    assert_eq!(serde_json::from_str::<Constraints>(&constraints.to_string()).unwrap(), constraints);
    let agent = AgentSpec::new("a", "cpus:9;mem:512".parse().unwrap()).attributes(attributes);
    allocator.add_agent(agent).unwrap();
    let framework = FrameworkSpec::new("f").constraints("*", constraints.clone());
    let framework = allocator.add_framework(framework).unwrap();
    allocator.request(framework, Request::new("r", cpu).constraints(constraints)).unwrap();
    let is_placed = !allocator.place().placements.is_empty();
    (!allocator.allocate().offers.is_empty(), is_placed)
}

fn text_attribute(text: &str) -> Attributes {
    serde_json::from_value(json!([{"name": "k", "type": "TEXT", "text": {"value": text}}])).unwrap()
}

#[test]
fn a_pattern_reads_a_number_as_written_in_a_request_and_passes_it_for_offers() {
    for (attributes, pattern, is_match) in [
        ("k:12.10", r"12\.10", true),
        ("k:12.10", r"12\.1", false),
        ("k: 007 ", "007", true),
        ("k:1e3", "1000", false),
        ("k:[3-4, 1-2]", r"\[3-4, 1-2\]", true),
        ("k:[3-4, 1-2]", r"\[1-4\]", false),
    ] {
        let (attributes, test) =
            (attributes.parse::<Attributes>().unwrap(), Constraint::matches(K, pattern).unwrap());
        assert_eq!(passes(attributes.clone(), test.clone()), (true, is_match), "{test}");
        assert_eq!(passes(attributes, test.negated()), (true, !is_match), "{pattern}");
    }
}

#[test]
fn attributes_print_and_compare_by_value() {
    let written: Attributes = "a:12.10;b:[3-4, 1-2];c".parse().unwrap();
    assert_eq!(written.to_string(), "a:12.1;b:[1-4];c");
    assert_eq!(written.to_string().parse(), Ok(written));
}

#[test]
fn the_spelling_of_an_attribute_survives_snapshots_and_recordings() {
    let mut allocator = Allocator::default();
    allocator.start_recording();
    let mut live = Replay::from(allocator);
    run(
        &mut live,
        [
            r#"{"op":"add_agent","agent":"old","resources":"gpu:8","attributes":"cuda:12.1"}"#,
            r#"{"op":"add_agent","agent":"new","resources":"gpu:8","attributes":"cuda:12.1"}"#,
            r#"{"op":"add_framework","framework":"f"}"#,
            r#"{"op":"request","framework":"f","request":"j","resources":"gpu:8","count":2,"constraints":[[{"attribute":"cuda","matches":"12\\.10"}]]}"#,
            r#"{"op":"update_agent","agent":"new","attributes":"cuda:12.10"}"#,
        ],
    );
    let restored = Allocator::restore(&snapshot(&live)[..], 1).unwrap();
    let (mut live, mut replayed) = (live.into_allocator(), Replay::new(Config::default()));
    run(&mut replayed, live.take_recording().lines());
    for mut allocator in [live, restored, replayed.into_allocator()] {
        let agents: Vec<_> = allocator.place().placements.iter().map(|p| p.agent).collect();
        assert_eq!(agents, [allocator.agent_id("new").unwrap()]);
    }
}

#[test]
fn bounds_compare_numbers_and_fail_on_anything_else() {
    for (attributes, at_least, at_most) in [
        ("k:12.2", true, true),
        ("k:12.10", false, true),
        ("k:100", true, false),
        ("k:-5", false, true),
        ("k:2e15", true, false),
        ("k:inf", false, false),
        ("k:12.2.1", false, false),
        ("k:[1-20]", false, false),
        ("k", false, false),
        ("", false, false),
    ] {
        for (test, wanted) in
            [(Constraint::at_least(K, 12.2), at_least), (Constraint::at_most(K, 12.2), at_most)]
        {
            let (parsed, test) = (attributes.parse::<Attributes>().unwrap(), test.unwrap());
            assert_eq!(
                passes(parsed.clone(), test.clone()),
                (wanted, wanted),
                "{attributes}: {test}"
            );
            assert_eq!(passes(parsed, test.negated()), (!wanted, !wanted), "{attributes}");
        }
    }
    assert!(Constraint::at_least(K, f64::NAN).is_err());
}

#[test]
fn a_constraint_in_json_has_one_test_and_prints_plainly() {
    let read = |test: &str| {
        serde_json::from_str::<Constraints>(&format!(r#"[[{{"attribute":"k",{test}}}]]"#))
    };
    for (json, constraint, phrase) in [
        (r#""at_least":8"#, Constraint::at_least(K, 8), "k is at least 8"),
        (r#""at_most":"0.5""#, Constraint::at_most(K, 0.5), "k is at most 0.5"),
        (r#""equals":"r1""#, Constraint::equals(K, "r1"), r#"k equals "r1""#),
        (r#""exists":false"#, Constraint::exists(K).map(Constraint::negated), "k does not exist"),
    ] {
        let constraint = constraint.unwrap();
        assert_eq!(constraint.to_string(), phrase);
        assert_eq!(read(json).unwrap(), Constraints::all([constraint]).unwrap());
    }
    for (json, cause) in
        [(r#""at_least":1,"at_most":2"#, "exactly one"), (r#""at_most":"x""#, "not a number")]
    {
        assert!(read(json).unwrap_err().to_string().contains(cause), "{json}");
    }
}

#[test]
fn equal_patterns_and_constraints_share_their_storage() {
    let make = || Constraints::all([Constraint::matches(K, r"shared-\pL{3}").unwrap()]).unwrap();
    let mut all = Vec::with_capacity(5001);
    all.push(make());
    let used = measure(|| all.extend((0..5000).map(|_| make())));
    assert_eq!(used.bytes_current, 0);
    assert!(used.count_total < 5000 * 10, "{} allocations", used.count_total);
    assert_eq!(measure(|| assert_ne!(Constraints::default(), all[0].clone())).count_total, 0);
}

/// Whether `pattern` matches `text`, and does not match `other`.
fn tells_apart(pattern: &str, text: &str, other: &str) -> bool {
    let matches = |text| passes(text_attribute(text), Constraint::matches(K, pattern).unwrap()).0;
    matches(text) && !matches(other)
}

#[test]
fn patterns_mean_what_they_do_in_re2() {
    for (pattern, text, other) in [
        (r"\w+", "zurich", "zürich"),
        (r"\d", "3", "٣"),
        (r"\s", "\t", "\x0b"),
        (r"[^\W\d]", "a", "é"),
        (r"a\b.", "aé", "ab"),
        (r"[\w-.]+", "a.b-c", "a/b"),
        (r"\Qa.b\E-\w{1,200}", "a.b-c", "axb-c"),
        (r"\Q(a|", "(a|", "a"),
        (r"\101\x42\x{43}\0", "ABC\0", "ABC"),
        (r"\<a\>", "<a>", "a"),
        ("a{,2}{x}{01}", "a{,2}{x}{01}", "a"),
        ("[a&&b]", "&", "c"),
        ("[[a]]", "[]", "a"),
        ("[]a-]", "]", "b"),
        ("[[:^alpha:]x]", "x", "y"),
        (r"\p{^Greek}\PL", "a1", "α1"),
        (r"\C\C", "é", "e"),
        (r"[^\x{D800}-\x{DFFF}]", "a", ""),
        ("(?ii)(?P<1>a)(?P<1>b)(?-i:c)", "ABc", "ABC"),
    ] {
        assert!(tells_apart(pattern, text, other), "{pattern}");
    }
}

#[test]
fn patterns_that_only_the_regex_crate_reads_keep_their_meaning() {
    for (pattern, text, other) in [
        (r"(?x) \w b", "éb", "é b"),
        (r"\u00e9", "é", "e"),
        ("a+*", "", "b"),
        (r"\p{sc=Greek}", "α", "a"),
        ("a{0,1001}", "aa", "b"),
    ] {
        assert!(tells_apart(pattern, text, other), "{pattern}");
    }
}

#[test]
fn a_bad_pattern_is_refused_with_the_cause() {
    for (pattern, cause) in [
        ("a)|(b", "closes no group"),
        (r"\Qa\E(", "lacks its closing"),
        ("[a-", "lacks its closing"),
        ("[z-a]", "backwards"),
        (r"(a)\1", "backreferences"),
        ("(?=a)", "look-ahead"),
        (r"\xé", "malformed"),
        (r"\p", "malformed"),
        ("*a", "repetition"),
    ] {
        let error = Constraint::matches(K, pattern).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn attributes_are_read_from_both_of_mesos_s_json_forms() {
    let array = json!([
        {"name": "keys", "type": "RANGES", "ranges": {"range": [{"begin": "1", "end": 5}]}},
        {"name": "level", "type": "SCALAR", "scalar": {"value": 2.5}},
        {"name": "rack", "type": "TEXT", "text": {"value": "r1"}},
    ]);
    for form in [array, json!({"keys": "[1-5]", "level": 2.5, "rack": "r1"})] {
        let wanted: Attributes = "keys:[1-5];level:2.5;rack:r1".parse().unwrap();
        assert_eq!(form.to_string().parse().as_ref(), Ok(&wanted));
        assert_eq!(serde_json::from_value::<Attributes>(form).unwrap(), wanted);
    }
    for (form, cause) in [
        (json!([{"name": "k", "type": "SET", "set": {"item": ["a"]}}]), "cannot be a set"),
        (json!([{"name": "k", "type": "TEXT"}]), "its type names"),
        (json!([{"name": "k", "type": "SCALAR", "scalar": {"value": "x"}}]), "not a number"),
        (json!({"k": [1]}), "not a string or a number"),
    ] {
        let error = serde_json::from_value::<Attributes>(form).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn text_that_the_grammar_would_misread_stays_text() {
    for text in ["12", "a;b", "a\nb", " a", "{a}", "[x"] {
        let form = json!({"k": text, "r": "[3-4, 1-2]"});
        let attributes: Attributes = serde_json::from_value(form).unwrap();
        let again: Attributes = serde_json::from_value(json!(attributes)).unwrap();
        assert_eq!(again.get("k"), text_attribute(text).get("k"));
        assert_eq!(attributes.to_string().parse(), Ok(attributes));
        let spelled = Constraint::matches(Field::Attribute("r"), r"\Q[3-4, 1-2]").unwrap();
        assert_eq!(passes(again, spelled), (true, true));
    }
}

#[test]
fn numbers_in_resources_may_be_quoted() {
    let json = r#"[{"name":"cpus","type":"SCALAR","scalar":{"value":"1.5"}},
        {"name":"ports","type":"RANGES","ranges":{"range":[{"begin":"1","end":"18446744073709551615"}]}}]"#;
    assert_eq!(
        json.parse::<Resources>().unwrap().to_string(),
        "cpus:1.5;ports:[1-18446744073709551615]"
    );
    let error = json.replace(r#""1""#, r#""-1""#).parse::<Resources>().unwrap_err();
    assert!(error.to_string().contains("not a whole number"), "{error}");
}

fn disk(size: u32, source: &Value) -> Resources {
    let disk = json!([{"name": "disk", "type": "SCALAR", "scalar": {"value": size}, "disk": {"source": source}}]);
    serde_json::from_value(disk).unwrap()
}

#[test]
fn disks_keep_their_profile_vendor_and_metadata() {
    let labels =
        |keys: [&str; 2]| json!({"labels": keys.map(|key| json!({"key": key, "value": "v"}))});
    let raw = |field: &str, value| disk(10, &json!({"type": "RAW", field: value}));
    let bare = disk(10, &json!({"type": "RAW"}));
    for one in [
        raw("profile", json!("fast")),
        raw("vendor", json!("lvm")),
        raw("metadata", labels(["a", "b"])),
    ] {
        assert_eq!(one.checked_add(&bare).unwrap().iter().len(), 2, "{one}");
        assert_eq!(one.to_string().parse(), Ok(one));
    }
    assert_eq!(raw("metadata", labels(["a", "b"])), raw("metadata", labels(["b", "a"])));
}

#[test]
fn a_raw_disk_with_an_id_is_taken_whole() {
    for (source, is_divisible) in
        [(json!({"type": "RAW"}), true), (json!({"type": "RAW", "id": "d"}), false)]
    {
        let (whole, part) = (disk(100, &source), disk(40, &source));
        assert_eq!(whole.contains(&part), is_divisible);
        assert!(
            whole.checked_sub(&part).err().is_none_or(|e| e.to_string().contains("there is only"))
        );
        let mut allocator = Allocator::default();
        let total = whole.checked_add(&"cpus:1".parse().unwrap()).unwrap();
        allocator.add_agent(AgentSpec::new("a", total)).unwrap();
        allocator.add_framework(FrameworkSpec::new("f").role("r")).unwrap();
        allocator.set_quota("r", Quota::default().limits("disk:40".parse().unwrap())).unwrap();
        assert_eq!(allocator.allocate().offers[0].resources.contains(&part), is_divisible);
    }
}

/// Release 0.1 wrote the fixture while a framework held 40 of a RAW disk of 100 that has an id.
#[test]
fn the_held_part_of_a_raw_disk_in_an_old_snapshot_is_not_offered_again() {
    let file = std::fs::File::open(data("raw-disk-v1.snapshot")).unwrap();
    let mut allocator = Allocator::restore(file, 1).unwrap();
    allocator.check_invariants().unwrap();
    assert_eq!(allocator.allocate().offers[0].resources.quantity("disk"), 60.into());
}
