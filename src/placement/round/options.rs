//! What a member's requests might do, although they have no room behind the whole line. It is worked out once
//! for a turn, and refuses most requests of a long queue without a search.

use crate::api::{Start, Tier};
use crate::id::NodeId;
use crate::placement::bookings::{Booking, Precedence, Scene, Wait, may_be_owed};
use crate::placement::evict::{Screen, VictimCache, has_newcomers};
use crate::placement::model::{Entry, Grade};
use crate::placement::plan::Context;

/// Both err toward yes.
#[derive(Clone, Copy, Default)]
pub struct Options {
    pub evict: bool,
    /// It might book, or stand ahead of a booking.
    pub join_line: bool,
}

impl Options {
    pub fn are_any(self) -> bool {
        self.evict || self.join_line
    }
}

/// How one member stands, until the next step.
pub struct Footing {
    member: NodeId,
    /// The options of any of its requests.
    pub options: Options,
    screen: Option<Screen>,
    may_anyone_book: bool,
    /// The lowest grade that is booked in its role.
    lowest_booked: Grade,
    /// Some guarantee on its path has room, and some booking is not owed.
    may_pass_if_owed: bool,
}

impl Footing {
    pub fn new(
        scene: Scene<'_>,
        member: NodeId,
        victims: &VictimCache,
        may_anyone_book: bool,
    ) -> Self {
        let (role, outlook) =
            (scene.fairness.tree.role(member), scene.fairness.quotas.outlook_of_owed());
        let last = scene.bookings.last_rank();
        let may_pass_if_owed = last.is_some_and(|last| last.tier == Tier::Other)
            && role.lineage().any(|role| outlook.has_room(role));
        let lowest_booked =
            last.and_then(|_| scene.bookings.lowest_grade_in(role)).unwrap_or(Grade::HIGHEST);
        let screen = victims.screen(scene, member);
        let may_pass = may_pass_if_owed
            || (last.is_some() && scene.model.queues()[member].highest_grade() > lowest_booked);
        let options = Options {
            evict: screen.as_ref().is_some_and(|screen| screen.passes_any(scene))
                || (may_pass && scene.model.config().preemption),
            join_line: may_pass || may_anyone_book,
        };
        Self { member, options, screen, may_anyone_book, lowest_booked, may_pass_if_owed }
    }

    /// The options of one of its requests. Pass `misses` only if its main demand is known to lack room.
    #[inline]
    pub fn options_of(
        &self,
        entry: Entry,
        misses: Option<&VictimCache>,
        context: Context<'_>,
    ) -> Options {
        let scene = context.scene;
        if !self.options.are_any() {
            return Options::default();
        }
        let (grade, key) = (entry.place.grade.0, || &**scene.model.classes().key(entry.class));
        let is_owed = || {
            may_be_owed(
                &scene.fairness.quotas.outlook_of_owed(),
                scene.fairness.tree.role(self.member),
                key(),
            )
        };
        let may_pass = grade > self.lowest_booked || (self.may_pass_if_owed && is_owed());
        Options {
            evict: (may_pass && scene.model.config().preemption)
                || self.screen.as_ref().is_some_and(|screen| screen.passes(entry, misses, context)),
            join_line: may_pass || self.may_anyone_book,
        }
    }
}

/// Whether the next round might evict a task that this one has started, and so could not name.
/// If there is such a task, the order must be up to date.
pub fn may_name_newcomers(scene: Scene<'_>) -> bool {
    let (tree, victims) = (&scene.fairness.tree, VictimCache::between_rounds());
    let waiting = |(branch, _)| tree.waiting_members(branch);
    let may_evict = |member| Footing::new(scene, member, &victims, false).options.evict;
    // A footing counts the claims of the whole line, and a booking only those ahead of it.
    let passes_a_claim = |booking: &Booking| {
        let place = Precedence::of_booking(scene, booking);
        booking.kept.start != Start::AfterVictims
            && place.unbound_among(&Wait::IMMINENT, Tier::Other, scene).next().is_some()
    };
    has_newcomers(scene)
        && (tree.waiting_branches().into_iter().flat_map(waiting).any(may_evict)
            || scene.bookings.iter().any(passes_a_claim))
}
