//! The promises of placement on seeded scripts.

use crate::choices::Choices;
use crate::promises::{self, CAUSES, Findings, Options, Peak, Promise, Script, Sight, Size};
use crate::seeds;

/// Plays the seeds, and adds up what they have come across. With other than the usual seeds, that
/// may be anything, so there is no result.
fn check(size: Size, usual: u64) -> Option<Findings> {
    let mut all = Findings::default();
    for seed in seeds(usual) {
        let findings = promises::check(Script::new(size, Choices::Seed(seed)), Options::default())
            .unwrap_or_else(|log| panic!("for `fairshard replay`:\n{log}"));
        for (sight, count) in findings.sights {
            *all.sights.entry(sight).or_default() += count;
        }
        findings.peaks.into_iter().for_each(|(peak, number)| all.reach(peak, number));
    }
    (seeds(usual) == (0..usual)).then_some(all)
}

#[test]
fn tiny_clusters_keep_every_promise() {
    let Some(Findings { sights, .. }) = check(Size::Tiny, 100) else { return };
    let promises = Promise::ALL.map(Sight::Judged).into_iter();
    for sight in promises.chain((0..CAUSES.len()).map(Sight::Eviction)) {
        assert!(sights.contains_key(&sight), "{sight:?} never came up: {sights:?}");
    }
}

fn check_peaks(size: Size, usual: u64, thresholds: &[(Peak, usize)]) {
    let Some(Findings { peaks, .. }) = check(size, usual) else { return };
    for (peak, threshold) in thresholds {
        assert!(peaks.get(peak) > Some(threshold), "{peak:?} stays within {threshold}: {peaks:?}");
    }
}

#[test]
fn agents_with_dozens_of_tasks_keep_every_promise() {
    check_peaks(Size::Deep, 4, &[(Peak::PreemptibleTasksOnAnAgent, 48)]);
}

#[test]
fn dozens_of_agents_keep_every_promise() {
    check_peaks(Size::Wide(70), 3, &[(Peak::Agents, 64), (Peak::AgentsGainingRoom, 16)]);
}

#[test]
fn hundreds_of_agents_keep_every_promise() {
    check_peaks(Size::Wide(520), 2, &[(Peak::Agents, 512), (Peak::AgentsGainingRoom, 64)]);
}

#[test]
fn bytes_drive_a_script_as_a_seed_does() {
    let mut source = Choices::Seed(1);
    for length in [0, 40, 400] {
        let bytes = source.list(length, length, |source| source.below(256) as u8);
        let findings =
            promises::check(Script::new(Size::Tiny, Choices::Bytes(&bytes)), Options::default())
                .unwrap();
        assert!(findings.sights.contains_key(&Sight::Judged(Promise::Safety)));
    }
}
