//! The rest of a request's turn, once it cannot start behind the whole line: it tries to start, to evict and to
//! book from the place that it would have in the line.

use smallvec::SmallVec;

use super::choose::{self, Chooser, Steps};
use super::line;
use super::options::Options;
use super::pass::Walk;
use super::turn::{Turn, goes_first};
use crate::fairness::Pass;
use crate::id::NodeId;
use crate::placement::apply::Step;
use crate::placement::book::Learned;
use crate::placement::bookings::Precedence;
use crate::placement::model::Entry;
use crate::time::Time;

impl Walk<'_, '_> {
    /// Gives a batch that cannot start behind the whole line what it may have from its own place.
    #[inline(never)]
    pub(super) fn join_line(
        &mut self,
        member: NodeId,
        entry: Entry,
        options: Options,
    ) -> Option<Turn> {
        self.promote_follower(member, entry, options);
        let (scene, mut learned) = (self.round.scene(), Learned::default());
        if !scene.may_book_another(scene.request(entry.request)) {
            return None;
        }
        let (steps, mark) = (
            self.steps_to_join(entry, options, &mut learned)?,
            self.round.scene().cluster.changes.mark(),
        );
        let scene = self.round.scene();
        let taken = steps.iter().flat_map(|step| match step {
            Step::Start { plan, .. } => &plan[..],
            Step::Keep { kept, .. } => &kept.tasks[..],
            _ => &[],
        });
        // A batch leaves their room to the bookings that bind it.
        let (context, request) = (self.round.context(), scene.request(entry.request));
        let mut passed = Vec::from_iter(
            taken.flat_map(|task| scene.bookings.on(task.position)).map(|there| there.0),
        );
        if !passed.is_empty() {
            let places = SmallVec::<[_; 1]>::from_iter(
                context
                    .ways(request)
                    .iter()
                    .map(|way| Precedence::of_request(scene, request, way.key)),
            );
            passed.retain(|booking| !places.iter().all(|place| place.is_bound_by(booking)));
        }
        let passed = Vec::from_iter(passed.into_iter().map(|booking| booking.id));
        self.round.changed = Some(Vec::new());
        steps.into_iter().for_each(|step| self.round.apply(step));
        let booked = self.round.scene().bookings.count_of(entry.request);
        line::mend(self.round, passed, self.reviews, self.failures);
        line::trim(self.round);

        // Its own booking may be the one too many, until the line has been put in order.
        if self.round.scene().bookings.count_of(entry.request) < booked {
            self.order.cursors[member].pass_over(entry);
        }
        if let Some(booking) = self.round.scene().bookings.waiting_for_room(entry.request) {
            self.reviews.remember(booking, mark, learned);
            // Its turn is over even if it loses this booking, so that no two requests pass each other for ever.
            let (cursor, queue) =
                (&mut self.order.cursors[member], &self.round.scene().model.queues()[member]);
            cursor.promote_follower(entry, queue);
            cursor.pass_over(entry);
        }
        Some(Turn::LineChanged)
    }

    /// Later requests like one that cannot start have waited less, and get no turn unless it has had a start or a
    /// booking. Nor do they where it would have had none, had its lack of room been remembered.
    fn promote_follower(&mut self, member: NodeId, entry: Entry, options: Options) {
        let context = self.round.context();
        let (scene, request) = (context.scene, context.scene.request(entry.request));
        let is_ahead_of_its_like = request.numbered > 0
            || request.progress().cooldown_until != Time::default()
            || scene.bookings.count_of(request.id) > 0;
        if is_ahead_of_its_like
            && (options.are_any() || self.failures.has_room(entry.class, context))
        {
            self.order.cursors[member].promote_follower(entry, &scene.model.queues()[member]);
        }
    }

    fn steps_to_join(
        &mut self,
        entry: Entry,
        options: Options,
        learned: &mut Learned,
    ) -> Option<Steps> {
        let context = self.round.context();
        let (scene, request) = (context.scene, context.scene.request(entry.request));
        let key = scene.key_of(request);
        // Only a batch that has room can book quota alone.
        let may_book = choose::has_waited(scene, request)
            && (options.join_line
                || (scene.fairness.quotas.are_set()
                    && self.failures.has_room(entry.class, context)));
        // If a gang's parts fitted an empty cluster before, that is checked again only once it has steps to take.
        if !(options.are_any() || may_book)
            || (key.demands.len() > 1
                && !self.failures.once_could_fit(entry.class)
                && !self.failures.could_ever_fit(request, context))
        {
            return None;
        }
        let mut ways = context.ways(request);
        let member = request.progress().member;
        if self.pass == Pass::Guarantees && ways.len() > 1 {
            ways.retain(|way| goes_first(scene, member, way.key));
        }
        let chooser = Chooser::new(context, request, &ways);
        chooser
            .start(|place| place.passes_any(scene) && self.round.has_capacity_for(key.tasks()))
            .or_else(|| options.evict.then(|| chooser.evict(self.round.victims))?)
            .or_else(|| may_book.then(|| chooser.book(self.failures, learned))?)
            .filter(|_| key.demands.len() == 1 || self.failures.could_ever_fit(request, context))
    }
}
