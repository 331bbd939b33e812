//! The service's end of the streams: delivery, and taking back what nobody reads.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::signal::Signal;
use super::stream::{Mailbox, Unread};
use super::unanswered::{Unanswered, has_offers};
use super::{End, Event};
use crate::{Allocator, FrameworkId, Refuse};

/// Has a subscriber for exactly the frameworks of the allocator.
#[derive(Default)]
pub(super) struct Delivery {
    subscribers: BTreeMap<FrameworkId, Subscriber>,
    readers: BTreeMap<ReaderId, Reader>,
    /// The time by which readers are judged: the allocator's, less the service's own stalls.
    pub now: Duration,
    pub stalled_streams: u64,
    pub unanswered: Unanswered,
    /// Unread placements go on running and wait for the next stream, since a notice that they were
    /// taken back would not outlive the process, as the state does.
    pub keeps_placements: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum ReaderId {
    Of(FrameworkId),
    /// It serves each framework that was given no stream of its own.
    Shared,
}

/// One open stream.
struct Reader {
    mailbox: Arc<Signal<Mailbox>>,
    frameworks: BTreeSet<FrameworkId>,
    /// When it was last known to be reading.
    heard: Duration,
}

#[derive(Default)]
struct Subscriber {
    reader: Option<ReaderId>,
    /// For the next stream. With none the framework is inactive, so this is bounded by what it runs.
    kept: Vec<Event>,
}

impl Delivery {
    /// Takes on a new framework, unless it was given a stream as it was added.
    pub fn add(&mut self, id: FrameworkId) {
        self.unanswered.add(id);
        if self.subscribers.entry(id).or_default().reader.is_none() {
            self.attach(id, ReaderId::Shared);
        }
    }

    pub fn remove(&mut self, id: FrameworkId) {
        self.detach(id, End::Removed);
        self.subscribers.remove(&id);
        self.unanswered.remove(id);
    }

    /// Ends every stream, when the allocator that they were about is gone.
    pub fn clear(&mut self, end: End) {
        self.subscribers.clear();
        self.unanswered = Unanswered::default();
        std::mem::take(&mut self.readers).into_values().for_each(|reader| _ = reader.close(end));
    }

    /// Gives a framework a new mailbox, in place of any other. It starts with no offers or filters.
    pub fn subscribe(
        &mut self,
        allocator: &mut Allocator,
        id: FrameworkId,
    ) -> crate::Result<Arc<Signal<Mailbox>>> {
        allocator.fairness.framework(id)?;
        let unread = self.detach(id, End::Replaced);
        self.disconnect(allocator, id, unread);
        allocator.activate_framework(id)?;
        Ok(self.open(id))
    }

    /// The same for all the frameworks that have no mailbox of their own, now or later.
    pub fn subscribe_all(&mut self, allocator: &mut Allocator) -> Arc<Signal<Mailbox>> {
        self.end_reader(allocator, ReaderId::Shared, End::Replaced);
        let mailbox = self.add_reader(ReaderId::Shared);
        for id in allocator.frameworks().map(|(id, _)| id).collect::<Vec<_>>() {
            if self.subscribers.entry(id).or_default().reader.is_none() {
                deactivate(allocator, id);
                allocator.activate_framework(id).expect("the framework was just listed");
                self.attach(id, ReaderId::Shared);
            }
        }
        mailbox
    }

    /// Gives a mailbox to a framework that has none.
    pub fn open(&mut self, id: FrameworkId) -> Arc<Signal<Mailbox>> {
        let mailbox = self.add_reader(ReaderId::Of(id));
        self.attach(id, ReaderId::Of(id));
        mailbox
    }

    fn add_reader(&mut self, id: ReaderId) -> Arc<Signal<Mailbox>> {
        let mailbox = Arc::new(Signal::new(Mailbox::default()));
        self.readers.insert(
            id,
            Reader { mailbox: mailbox.clone(), frameworks: BTreeSet::new(), heard: self.now },
        );
        mailbox
    }

    /// Has a reader serve a framework, if there is such a reader.
    fn attach(&mut self, id: FrameworkId, to: ReaderId) {
        let Some(reader) = self.readers.get_mut(&to) else { return };
        reader.frameworks.insert(id);
        // This reader has not seen the offers that the last one left unanswered.
        self.unanswered.offer_again(id);
        let subscriber = self.subscribers.entry(id).or_default();
        subscriber.reader = Some(to);
        std::mem::take(&mut subscriber.kept).into_iter().for_each(|event| self.send(id, event));
    }

    /// Takes a framework from its reader, and returns what that had not read of it.
    fn detach(&mut self, id: FrameworkId, end: End) -> Vec<Event> {
        let from = self.subscribers.get_mut(&id).and_then(|subscriber| subscriber.reader.take());
        let unread = match from {
            Some(ReaderId::Shared) => {
                self.readers.get_mut(&ReaderId::Shared).map(|reader| reader.let_go(id))
            }
            _ => from.and_then(|own| self.readers.remove(&own)).map(|reader| reader.close(end)),
        };
        unread.into_iter().flatten().map(|unread| unread.event).collect()
    }

    fn disconnect(&mut self, allocator: &mut Allocator, id: FrameworkId, unread: Vec<Event>) {
        let subscriber = self.subscribers.entry(id).or_default();
        subscriber.reader = None;
        subscriber.kept.extend(take_back(allocator, unread, self.keeps_placements));
        deactivate(allocator, id);
    }

    fn end_reader(&mut self, allocator: &mut Allocator, id: ReaderId, end: End) {
        let Some(mut reader) = self.readers.remove(&id) else { return };
        let frameworks = std::mem::take(&mut reader.frameworks);
        let mut unread = by_framework(reader.close(end));
        for id in frameworks {
            self.disconnect(allocator, id, unread.remove(&id).unwrap_or_default());
        }
    }

    /// Sends each framework its own `items`, as one event.
    pub fn deliver<T>(
        &mut self,
        items: Vec<T>,
        owner: impl Fn(&T) -> FrameworkId,
        event: impl Fn(Vec<T>) -> Event,
    ) {
        let mut sorted = BTreeMap::<_, Vec<T>>::new();
        items.into_iter().for_each(|item| sorted.entry(owner(&item)).or_default().push(item));
        sorted.into_iter().for_each(|(id, items)| self.send(id, event(items)));
    }

    pub fn send(&mut self, framework: FrameworkId, event: Event) {
        let Some(subscriber) = self.subscribers.get_mut(&framework) else { return };
        match subscriber.reader.map(|id| &self.readers[&id].mailbox) {
            Some(mailbox) => mailbox.update(|mailbox| {
                mailbox.events.push_back(Unread { framework, event, since: self.now })
            }),
            None if matches!(event, Event::Rescinded(_)) => {}
            None => subscriber.kept.push(event),
        }
    }

    /// Disconnects the frameworks whose streams are dropped, or have gone unread for `timeout`.
    pub fn sweep(&mut self, allocator: &mut Allocator, timeout: Duration) {
        let (now, mut ended) = (self.now, Vec::new());
        // A framework that has lost its offers for ignoring them need not read of them either.
        let is_ignored = |unread: &Unread| {
            matches!(unread.event, Event::Offers(_) | Event::Rescinded(_))
                && self.unanswered.is_suppressed(unread.framework)
        };
        for (&id, reader) in &mut self.readers {
            let (is_abandoned, oldest) = reader.mailbox.inspect(|mailbox, is_waiting| {
                if std::mem::take(&mut mailbox.was_read) || is_waiting {
                    reader.heard = now;
                }
                let oldest = mailbox.events.iter().find(|unread| !is_ignored(unread));
                (mailbox.is_abandoned, oldest.map(|unread| unread.since))
            });
            let is_late = |since: Duration| now.saturating_sub(since) > timeout;
            let holds_offers = || reader.frameworks.iter().any(|&id| has_offers(allocator, id));
            let is_stalled =
                oldest.map_or_else(|| is_late(reader.heard) && holds_offers(), is_late);
            if is_stalled && !is_abandoned {
                let framework =
                    reader.frameworks.first().and_then(|&id| allocator.framework_name(id));
                tracing::warn!(?framework, "a stream went unread");
                self.stalled_streams += 1;
            }
            ended.extend((is_stalled || is_abandoned).then_some(id));
        }
        ended.into_iter().for_each(|id| self.end_reader(allocator, id, End::Stalled));
    }

    /// Keeps the coming round from giving anything to a framework that has no stream.
    pub fn exclude_absent(&mut self, allocator: &mut Allocator) {
        let absent = self.subscribers.iter().filter(|(_, subscriber)| subscriber.reader.is_none());
        absent.for_each(|(&id, _)| deactivate(allocator, id));
    }

    /// Takes back all that is unread, before the service stops. [`stop`](Self::stop) must follow.
    pub fn take_back_all(&mut self, allocator: &mut Allocator) {
        self.unanswered.stop(allocator);
        for reader in self.readers.values() {
            let unread = reader.mailbox.inspect(|mailbox, _| std::mem::take(&mut mailbox.events));
            for (id, unread) in by_framework(unread.into()) {
                self.subscribers.entry(id).or_default().kept =
                    take_back(allocator, unread, self.keeps_placements);
            }
        }
    }

    /// Ends every stream. Each can still read what was taken back from it.
    pub fn stop(&mut self) {
        for (id, reader) in std::mem::take(&mut self.readers) {
            let served =
                reader.frameworks.iter().filter_map(|id| self.subscribers.remove_entry(id));
            let notices = served.flat_map(|(framework, subscriber)| {
                debug_assert!(subscriber.reader == Some(id));
                subscriber.kept.into_iter().map(move |event| Unread {
                    framework,
                    event,
                    since: Duration::ZERO,
                })
            });
            let events = notices.collect();
            reader
                .mailbox
                .update(|mailbox| (mailbox.events, mailbox.end) = (events, Some(End::Stopped)));
        }
    }
}

impl Reader {
    /// Ends the stream, and returns what it had not read.
    fn close(self, end: End) -> Vec<Unread> {
        self.mailbox.update(|mailbox| {
            mailbox.end = Some(end);
            std::mem::take(&mut mailbox.events).into()
        })
    }

    /// Stops serving one framework, and returns what it had not read of that.
    fn let_go(&mut self, id: FrameworkId) -> Vec<Unread> {
        self.frameworks.remove(&id);
        self.mailbox.inspect(|mailbox, _| {
            let mut events = Vec::from(std::mem::take(&mut mailbox.events));
            let own = events.extract_if(.., |unread| unread.framework == id).collect();
            mailbox.events = events.into();
            own
        })
    }
}

fn by_framework(unread: Vec<Unread>) -> BTreeMap<FrameworkId, Vec<Event>> {
    let mut sorted = BTreeMap::<_, Vec<_>>::new();
    unread
        .into_iter()
        .for_each(|unread| sorted.entry(unread.framework).or_default().push(unread.event));
    sorted
}

/// Deactivates a framework and declines all its offers, as Mesos does when one disconnects.
fn deactivate(allocator: &mut Allocator, id: FrameworkId) {
    const KNOWN: &str = "every subscriber is a framework's";
    if has_offers(allocator, id) {
        allocator.unreported(|allocator| allocator.decline_all_of(id, Refuse::NONE)).expect(KNOWN);
    }
    if allocator.fairness.frameworks[id].active {
        allocator.deactivate_framework(id).expect(KNOWN);
    }
}

/// Frees what `unread` events gave, and returns what the framework must still be told.
///
/// An offer or a task may have ended since it was delivered, so a refusal is no error here.
fn take_back(allocator: &mut Allocator, unread: Vec<Event>, keeps_placements: bool) -> Vec<Event> {
    let (mut notices, mut unstarted) = (Vec::new(), HashSet::new());
    for event in unread {
        match event {
            Event::Offers(offers) => {
                for offer in offers {
                    drop(
                        allocator.unreported(|allocator| allocator.decline(offer.id, Refuse::NONE)),
                    );
                }
            }
            Event::Rescinded(_) => {}
            Event::Placements(mut tasks) if !keeps_placements => {
                unstarted.extend(tasks.iter().map(|placement| placement.task));
                tasks.retain(|placement| allocator.finish(placement.task).is_ok());
                notices.extend((!tasks.is_empty()).then_some(Event::Lost(tasks)));
            }
            Event::Evictions(mut evictions) => {
                evictions.retain(|eviction| !unstarted.contains(&eviction.task.task));
                notices.extend((!evictions.is_empty()).then_some(Event::Evictions(evictions)));
            }
            _ => notices.push(event),
        }
    }
    notices
}
