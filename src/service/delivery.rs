//! The service's end of the streams: delivery, and taking back what nobody reads.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use super::signal::Signal;
use super::stream::{End, Event, Mailbox};
use crate::{Allocator, FrameworkId, Refuse};

/// Has a subscriber for exactly the frameworks of the allocator.
#[derive(Default)]
pub(super) struct Delivery {
    subscribers: BTreeMap<FrameworkId, Subscriber>,
    pub stalled_streams: u64,
}

#[derive(Default)]
struct Subscriber {
    mailbox: Option<Arc<Signal<Mailbox>>>,
    /// When the reader was last known to be reading.
    heard: Duration,
    /// For the next stream. With none the framework is inactive, so this is bounded by what it runs.
    kept: Vec<Event>,
}

impl Delivery {
    pub fn add(&mut self, id: FrameworkId) {
        self.subscribers.insert(id, Subscriber::default());
    }

    pub fn remove(&mut self, id: FrameworkId) {
        if let Some(mut subscriber) = self.subscribers.remove(&id) {
            subscriber.close(End::Removed, Vec::new());
        }
    }

    /// Ends every stream, when the allocator that they were about is gone.
    pub fn clear(&mut self, end: End) {
        for mut subscriber in std::mem::take(&mut self.subscribers).into_values() {
            subscriber.close(end, Vec::new());
        }
    }

    /// Gives a framework a new mailbox, in place of any other. It starts with no offers or filters.
    pub fn subscribe(
        &mut self,
        allocator: &mut Allocator,
        id: FrameworkId,
    ) -> crate::Result<Arc<Signal<Mailbox>>> {
        if let Some(subscriber) = self.subscribers.get_mut(&id) {
            subscriber.disconnect(allocator, id, End::Replaced);
        }
        allocator.activate_framework(id)?;
        Ok(self.open(id, allocator.now()))
    }

    pub fn open(&mut self, id: FrameworkId, now: Duration) -> Arc<Signal<Mailbox>> {
        let subscriber = self.subscribers.entry(id).or_default();
        let events = subscriber.kept.drain(..).map(|event| (now, event)).collect();
        subscriber.heard = now;
        let mailbox = Arc::new(Signal::new(Mailbox { events, ..Mailbox::default() }));
        subscriber.mailbox.insert(mailbox).clone()
    }

    /// Sends each framework its own `items`, as one event.
    pub fn deliver<T>(
        &mut self,
        now: Duration,
        items: Vec<T>,
        owner: impl Fn(&T) -> FrameworkId,
        event: impl Fn(Vec<T>) -> Event,
    ) {
        let mut sorted = BTreeMap::<_, Vec<T>>::new();
        items.into_iter().for_each(|item| sorted.entry(owner(&item)).or_default().push(item));
        sorted.into_iter().for_each(|(id, items)| self.send(now, id, event(items)));
    }

    pub fn send(&mut self, now: Duration, id: FrameworkId, event: Event) {
        let Some(subscriber) = self.subscribers.get_mut(&id) else { return };
        match &subscriber.mailbox {
            Some(mailbox) => mailbox.update(|mailbox| mailbox.events.push_back((now, event))),
            None if matches!(event, Event::Rescinded(_)) => {}
            None => subscriber.kept.push(event),
        }
    }

    /// Disconnects the frameworks whose streams are dropped, or have gone unread for `timeout`.
    pub fn sweep(&mut self, allocator: &mut Allocator, timeout: Duration) {
        let now = allocator.now();
        for (&id, subscriber) in &mut self.subscribers {
            let Some(mailbox) = &subscriber.mailbox else { continue };
            let (is_abandoned, oldest) = mailbox.inspect(|mailbox, is_waiting| {
                if std::mem::take(&mut mailbox.was_read) || is_waiting {
                    subscriber.heard = now;
                }
                (mailbox.is_abandoned, mailbox.events.front().map(|entry| entry.0))
            });
            let since = oldest.or_else(|| has_offers(allocator, id).then_some(subscriber.heard));
            let is_stalled = since.is_some_and(|since| now.saturating_sub(since) > timeout);
            if is_stalled && !is_abandoned {
                tracing::warn!(framework = ?allocator.framework_name(id), "a stream went unread");
                self.stalled_streams += 1;
            }
            if is_stalled || is_abandoned {
                subscriber.disconnect(allocator, id, End::Stalled);
            }
        }
    }

    /// Keeps the coming round from giving anything to a framework that has no stream.
    pub fn exclude_absent(&mut self, allocator: &mut Allocator) {
        let absent = self.subscribers.iter().filter(|(_, subscriber)| subscriber.mailbox.is_none());
        absent.for_each(|(&id, _)| deactivate(allocator, id));
    }

    /// Ends every stream. Each can still read what was taken back from it.
    pub fn stop(&mut self, allocator: &mut Allocator) {
        for subscriber in self.subscribers.values_mut() {
            let notices = take_back(allocator, subscriber.take_unread());
            subscriber.close(End::Stopped, notices);
        }
    }
}

impl Subscriber {
    fn take_unread(&mut self) -> Vec<Event> {
        let take = |mailbox: &mut Mailbox, _| std::mem::take(&mut mailbox.events);
        let events = self.mailbox.iter().flat_map(|mailbox| mailbox.inspect(take));
        events.map(|(_, event)| event).collect()
    }

    /// Ends the stream, with `last` in place of whatever is unread.
    fn close(&mut self, end: End, last: Vec<Event>) {
        let Some(mailbox) = self.mailbox.take() else { return };
        let events = last.into_iter().map(|event| (Duration::ZERO, event)).collect();
        mailbox.update(|mailbox| {
            mailbox.end = Some(end);
            std::mem::replace(&mut mailbox.events, events)
        });
    }

    fn disconnect(&mut self, allocator: &mut Allocator, id: FrameworkId, end: End) {
        let unread = self.take_unread();
        self.kept.extend(take_back(allocator, unread));
        deactivate(allocator, id);
        self.close(end, Vec::new());
    }
}

fn has_offers(allocator: &Allocator, id: FrameworkId) -> bool {
    let mut members = allocator.fairness.frameworks[id].members.values();
    members.any(|&member| allocator.offers.open_count(member) > 0)
}

/// Deactivates a framework and declines all its offers, as Mesos does when one disconnects.
fn deactivate(allocator: &mut Allocator, id: FrameworkId) {
    const KNOWN: &str = "every subscriber is a framework's";
    if has_offers(allocator, id) {
        allocator.decline_all_of(id, Refuse::NONE).expect(KNOWN);
    }
    if allocator.fairness.frameworks[id].active {
        allocator.deactivate_framework(id).expect(KNOWN);
    }
}

/// Frees what `unread` events gave, and returns what the framework must still be told.
///
/// An offer or a task may have ended since it was delivered, so a refusal is no error here.
fn take_back(allocator: &mut Allocator, unread: Vec<Event>) -> Vec<Event> {
    let (mut notices, mut unstarted) = (Vec::new(), HashSet::new());
    for event in unread {
        match event {
            Event::Offers(offers) => {
                offers.iter().for_each(|offer| _ = allocator.decline(offer.id, Refuse::NONE));
            }
            Event::Rescinded(_) => {}
            Event::Placements(mut tasks) => {
                unstarted.extend(tasks.iter().map(|placement| placement.task));
                tasks.retain(|placement| allocator.finish(placement.task).is_ok());
                notices.extend((!tasks.is_empty()).then_some(Event::Lost(tasks)));
            }
            Event::Preemptions(mut tasks) => {
                tasks.retain(|placement| !unstarted.contains(&placement.task));
                notices.extend((!tasks.is_empty()).then_some(Event::Preemptions(tasks)));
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
