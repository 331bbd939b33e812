//! A view as OpenMetrics text. Dashboards depend on these names, so none is ever changed.

use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::{Registry, Unit};

use super::{Latency, Rounds, View};
use crate::{FrameworkStatus, Quantities, RoleStatus};

impl View {
    /// The view as OpenMetrics text, to serve as
    /// `application/openmetrics-text; version=1.0.0; charset=utf-8`. Names in labels are escaped.
    pub fn to_open_metrics(&self) -> String {
        let mut registry = Registry::with_prefix("fairshard");
        registry.register_collector(Box::new(Exposition(self.clone())));
        let mut page = String::new();
        text::encode(&mut page, &registry).expect("a string takes any text");
        page
    }
}

#[derive(Debug)]
struct Exposition(View);

impl Collector for Exposition {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let mut page = Page(encoder);
        page.service(&self.0)?;
        page.cluster(&self.0)?;
        page.roles(&self.0.status.roles)?;
        page.frameworks(&self.0.status.frameworks)
    }
}

type Labels<'a> = Vec<(&'static str, &'a str)>;
type Sample<'a> = (Labels<'a>, f64);

fn by_resource<'a>(labels: Labels<'a>, all: &'a Quantities) -> impl Iterator<Item = Sample<'a>> {
    all.iter().map(move |(name, quantity)| {
        ([&labels[..], &[("resource", name)]].concat(), quantity.to_f64())
    })
}

fn alone(value: u64) -> [Sample<'static>; 1] {
    [(Vec::new(), value as f64)]
}

struct Page<'a>(DescriptorEncoder<'a>);

#[rustfmt::skip]
impl Page<'_> {
    fn service(&mut self, view: &View) -> fmt::Result {
        let states = [
            ("running", Rounds::Running),
            ("paused", Rounds::Paused),
            ("awaiting_agents", Rounds::AwaitingAgents),
            ("stopped", Rounds::Stopped),
        ];
        let states = states.map(|(name, state)| (vec![("state", name)], f64::from(state == view.rounds)));
        self.gauge("state", "Whether rounds run.", states)?;
        self.gauge("recording", "Whether calls are being recorded.", alone(view.is_recording.into()))?;
        self.counter("panics", "Closures that panicked.", alone(view.panics))?;
        self.counter("stalled_streams", "Streams ended for going unread.", alone(view.stalled_streams))?;
        self.histogram("round_latency_seconds", "How long rounds took.", &view.round_latency)?;
        self.histogram("queue_latency_seconds", "How long calls waited.", &view.queue_latency)
    }

    fn cluster(&mut self, view: &View) -> fmt::Result {
        let (status, counters) = (&view.status, view.status.counters);
        for (name, help, count) in [
            ("rounds", "Rounds of both kinds.", counters.rounds),
            ("offers_made", "Offers made.", counters.offers_made),
            ("offers_accepted", "Offers of which something was kept.", counters.offers_accepted),
            ("offers_declined", "Offers given back whole.", counters.offers_declined),
            ("offers_filtered", "Answers that set a filter.", counters.offers_filtered),
            ("offers_rescinded", "Offers that timed out.", counters.offers_rescinded),
            ("tasks_placed", "Tasks placed.", counters.tasks_placed),
            ("tasks_preempted", "Tasks named as victims.", counters.tasks_preempted),
            ("brakes_applied", "Pauses of evictions on an agent.", counters.brakes_applied),
        ] {
            self.counter(name, help, alone(count))?;
        }
        self.gauge("filters_live", "Filters in force.", alone(counters.filters_live))?;
        self.gauge("agents", "Agents, inactive ones included.", alone(status.agents as u64))?;
        self.gauge("capacity", "What the agents have.", by_resource(Vec::new(), &status.total))?;
        self.gauge("usage", "What is offered or running.", by_resource(Vec::new(), &status.usage))
    }

    fn roles(&mut self, roles: &[RoleStatus]) -> fmt::Result {
        let labelled = || roles.iter().map(|role| (vec![("role", role.role.as_str())], role));
        let each = |value: fn(&RoleStatus) -> f64| labelled().map(move |(labels, r)| (labels, value(r)));
        let amounts = |of: fn(&RoleStatus) -> &Quantities| {
            labelled().flat_map(move |(labels, role)| by_resource(labels, of(role)))
        };
        self.gauge("role_weight", "The role's weight.", each(|r| r.weight))?;
        self.gauge("role_share", "Its dominant share, unweighted.", each(|r| r.share))?;
        self.gauge("role_usage", "What it and its descendants hold.", amounts(|r| &r.usage))?;
        self.gauge("role_guarantee", "What its quota guarantees.", amounts(|r| &r.quota.guarantees))?;
        self.gauge("role_limit", "The most that its quota allows.", amounts(|r| &r.quota.limits))
    }

    fn frameworks(&mut self, frameworks: &[FrameworkStatus]) -> fmt::Result {
        let labelled = || frameworks.iter().map(|f| (vec![("framework", f.name.as_str())], f));
        let each = |value: fn(&FrameworkStatus) -> f64| labelled().map(move |(labels, f)| (labels, value(f)));
        let usage = labelled().flat_map(|(labels, f)| by_resource(labels, &f.usage));
        let oldest = each(|f| f.oldest_offer.unwrap_or_default().as_secs_f64());
        let held = each(|f| f.offer_hold_time.as_secs_f64());
        self.gauge("framework_active", "Whether the framework is active.", each(|f| f.active.into()))?;
        self.gauge("framework_share", "Its dominant share.", each(|f| f.share))?;
        self.gauge("framework_usage", "What it is offered or runs on.", usage)?;
        self.gauge("framework_tasks", "Its running tasks.", each(|f| f.tasks as f64))?;
        self.gauge("framework_waiting_tasks", "Tasks that it still wants.", each(|f| f.waiting_tasks as f64))?;
        self.gauge("framework_open_offers", "Its unanswered offers.", each(|f| f.open_offers as f64))?;
        self.gauge("framework_oldest_offer_seconds", "The age of the oldest of those.", oldest)?;
        self.counter("framework_closed_offers", "Its offers that have ended.", each(|f| f.closed_offers as f64))?;
        self.counter("framework_offer_hold_seconds", "How long it held those.", held)
    }
}

impl Page<'_> {
    /// Starts a family of metrics. A name that ends in `_seconds` gets a `# UNIT` line, and the
    /// encoder appends that ending itself.
    fn family<'a>(
        &'a mut self,
        name: &'a str,
        help: &str,
        kind: MetricType,
    ) -> Result<MetricEncoder<'a>, fmt::Error> {
        match name.strip_suffix("_seconds") {
            Some(stem) => self.0.encode_descriptor(stem, help, Some(&Unit::Seconds), kind),
            None => self.0.encode_descriptor(name, help, None, kind),
        }
    }

    fn gauge<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = Sample<'a>>,
    ) -> fmt::Result {
        let family = self.family(name, help, MetricType::Gauge)?;
        write_samples(family, samples, |metric, value| metric.encode_gauge(&value))
    }

    fn counter<'a>(
        &mut self,
        name: &str,
        help: &str,
        samples: impl IntoIterator<Item = Sample<'a>>,
    ) -> fmt::Result {
        let family = self.family(name, help, MetricType::Counter)?;
        write_samples(family, samples, |metric, value| {
            metric.encode_counter::<NoLabelSet, _, f64>(&value, None)
        })
    }

    fn histogram(&mut self, name: &str, help: &str, latency: &Latency) -> fmt::Result {
        let mut metric = self.family(name, help, MetricType::Histogram)?;
        let (sum, buckets) = (latency.sum.as_secs_f64(), latency.buckets());
        metric.encode_histogram::<NoLabelSet>(sum, latency.count, &buckets, None)
    }
}

fn write_samples<'a>(
    mut family: MetricEncoder<'_>,
    samples: impl IntoIterator<Item = Sample<'a>>,
    write: impl Fn(&mut MetricEncoder<'_>, f64) -> fmt::Result,
) -> fmt::Result {
    samples.into_iter().try_for_each(|(labels, value)| match labels.is_empty() {
        true => write(&mut family, value),
        false => write(&mut family.encode_family(&labels)?, value),
    })
}
