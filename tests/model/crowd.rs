//! Crowded roles that decline every offer for long, so that a turn passes over many members.

use std::time::Duration;

use fairshard::Ordering;

use crate::choices::Choices;
use crate::seeds;
use crate::trial::Trial;
use crate::trial::bag::Bag;
use crate::trial::call::{Call, FrameworkNo, Profile, Reply, Settings};
use crate::trial::values::scalar;

#[test]
fn offers_to_crowded_roles_equal_the_reference() {
    for seed in seeds(2) {
        let mut choices = Choices::Seed(seed);
        let ordering = [Ordering::Drf, Ordering::Fifo, Ordering::Fair][seed as usize % 3];
        let settings = Settings { ordering, ..Settings::default() };
        let mut trial = Trial::new(format!("a crowd, seed {seed}"), settings);
        for number in 0..72 {
            let (name, role) = (format!("f{number}"), if number < 70 { "a" } else { "b" });
            let usual = Profile { name: name.clone(), roles: [role].into(), ..Profile::default() };
            let mut profile = if choices.one_in(12) { choices.profile(name) } else { usual };
            if choices.one_in(16) && profile.roles.contains(role) {
                profile.min_allocatable.insert(role, vec![[("cpus", 2000)].into()]);
            }
            trial.step(Call::AddFramework(profile));
        }
        for number in 0..64 {
            let mut machine = choices.machine(format!("a{number}"), false);
            if !choices.one_in(16) {
                let cpus = scalar("cpus", if choices.one_in(16) { 1000 } else { 4000 });
                (machine.total, machine.region) = (Bag::from_iter([cpus]), None);
            }
            trial.step(Call::AddAgent(machine, Vec::new()));
        }
        for _ in 0..60 {
            assert!(trial.step(Call::Allocate));
            let (keep, refuse) = (Bag::default(), Duration::ZERO);
            if let Some(offer) = choices.any(trial.reference.offers().map(|offer| offer.number)) {
                trial.step(Call::Answer(Reply { offer, keep, refuse }, Vec::new()));
            }
            trial.step(Call::DeclineAll(None, Duration::from_secs(3600)));
            if choices.one_in(8) {
                trial.step(Call::Revive(FrameworkNo(choices.below(72)), None));
            }
        }
    }
}
