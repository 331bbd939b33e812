//! Cuts a script that breaks a promise down to a short event log.

use serde_json::Value;

use super::script::{Script, Step};
use super::{Breach, Findings, Options, play};

/// How many checks the shrinking of one script may make, which bounds its time.
const EFFORT: u64 = 1_000_000;

/// Fields without which a line would mean nothing to the books.
const ESSENTIAL: [&str; 13] = [
    "op",
    "agent",
    "framework",
    "request",
    "task",
    "role",
    "roles",
    "resources",
    "attributes",
    "parts",
    "seconds",
    "weight",
    "ordering",
];

/// Plays a script. The error is an event log that breaks a promise, under a comment that says how.
pub fn check(script: Script, options: Options) -> Result<Findings, String> {
    let findings = play(&script, options);
    let Some(breach) = &findings.breach else { return Ok(findings) };
    // Leaving the other promises out is faster, but a panic may need the twins.
    let only = Some(breach.promise).filter(|_| breach.rule != "nothing panics");
    let options = Options { only, ..options };
    let script = shrink(script, breach, options);
    let shrunk = play(&script, Options { is_logged: true, ..options });
    let Breach { promise, rule, detail } = shrunk.breach.as_ref().unwrap_or(breach);
    let Script { origin, shards, .. } = script;
    let detail = detail.replace('\n', " ");
    Err(format!(
        "# {promise:?}: it is not so that {rule}. {detail} ({origin}; shards: {shards})\n{}",
        shrunk.log
    ))
}

fn shrink(mut script: Script, breach: &Breach, options: Options) -> Script {
    let mut effort = 0;
    let mut attempt = |script: &mut Script, change: &dyn Fn(&mut Script)| {
        let mut other = script.clone();
        change(&mut other);
        let is_same = |found: Breach| (found.promise, found.rule) == (breach.promise, breach.rule);
        if effort > EFFORT || other == *script {
            return;
        }
        let findings = play(&other, options);
        effort += findings.sights.values().sum::<u64>();
        if findings.breach.is_some_and(is_same) {
            *script = other;
        }
    };
    loop {
        let before = script.clone();
        attempt(&mut script, &|script| script.shards = 1);
        let mut width = script.steps.len() / 2;
        while width > 0 {
            for at in (1..script.steps.len()).step_by(width).rev() {
                attempt(&mut script, &|s| _ = s.steps.drain(at..s.steps.len().min(at + width)));
            }
            width /= 2;
        }
        for no_op in script.no_ops.clone() {
            attempt(&mut script, &|script| script.no_ops.retain(|other| *other != no_op));
        }
        for (at, step) in script.steps.clone().into_iter().enumerate() {
            let Step::Call(Value::Object(fields)) = step else { continue };
            for key in fields.keys().filter(|key| !ESSENTIAL.contains(&key.as_str())) {
                attempt(&mut script, &|script| script.steps[at].remove_field(key));
            }
        }
        if script == before {
            return script;
        }
    }
}
