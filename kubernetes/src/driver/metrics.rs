//! OpenMetrics and health checks over HTTP.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::text::encode;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::objects::amount;
use crate::scheduler::Report;

/// Teams and resources need no escaping in a label: the policy or the API server has checked their names.
type Gauges = Family<Vec<(&'static str, String)>, Gauge<f64, AtomicU64>>;

pub struct Metrics {
    registry: Registry,
    is_ready: AtomicBool,
    leading: Gauge,
    policy_rejected: Gauge,
    nodes: Gauge,
    pods: Gauges,
    share: Gauges,
    usage: Gauges,
    writes: Family<[(&'static str, &'static str); 1], Counter>,
    expired_watches: Counter,
    rounds: Histogram,
}

#[derive(Clone, Copy)]
pub enum Write {
    Binding,
    RefusedBinding,
    Eviction,
    RefusedEviction,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M
        where
            M: prometheus_client::registry::Metric + Clone,
        {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("fairshard");
        let all = &mut registry;
        let seconds = Histogram::new(exponential_buckets(0.0001, 4.0, 9));
        Self {
            is_ready: AtomicBool::new(false),
            leading: add(all, "leading", "Whether this copy schedules", Gauge::default()),
            policy_rejected: add(
                all,
                "policy_rejected",
                "Whether the policy is bad",
                Gauge::default(),
            ),
            nodes: add(all, "nodes", "Nodes in the pool", Gauge::default()),
            pods: add(all, "pods", "Pods that run or wait", Family::default()),
            share: add(all, "share", "A team's dominant share of the pool", Family::default()),
            usage: add(all, "usage", "What a team holds", Family::default()),
            writes: add(all, "writes", "Bindings and evictions", Family::default()),
            expired_watches: add(
                all,
                "expired_watches",
                "Watches that expired",
                Counter::default(),
            ),
            rounds: add(all, "round_seconds", "The time that rounds take", seconds),
            registry,
        }
    }
}

impl Metrics {
    pub fn set_ready(&self, is_ready: bool) {
        self.is_ready.store(is_ready, Ordering::Relaxed);
    }

    pub fn count(&self, write: Write, times: u64) {
        let kind = match write {
            Write::Binding => "binding",
            Write::RefusedBinding => "refused_binding",
            Write::Eviction => "eviction",
            Write::RefusedEviction => "refused_eviction",
        };
        self.writes.get_or_create(&[("kind", kind)]).inc_by(times);
    }

    pub fn count_expired_watch(&self) {
        self.expired_watches.inc();
    }

    pub fn count_round(&self, time: Duration) {
        self.rounds.observe(time.as_secs_f64());
    }

    /// Sets the gauges. A copy that stands by has no report.
    pub fn show(&self, report: Option<&Report>) {
        self.leading.set(report.is_some().into());
        self.policy_rejected.set(report.is_some_and(|it| it.is_policy_rejected).into());
        self.nodes.set(report.map_or(0, |it| it.nodes as i64));
        [&self.pods, &self.share, &self.usage].into_iter().for_each(Family::clear);
        for (name, team) in report.into_iter().flat_map(|it| &it.teams) {
            let labels = |key, value: &str| vec![("team", name.to_string()), (key, value.into())];
            self.share.get_or_create(&vec![("team", name.to_string())]).set(team.share);
            self.pods.get_or_create(&labels("state", "running")).set(team.running as f64);
            self.pods.get_or_create(&labels("state", "waiting")).set(team.waiting as f64);
            for (resource, quantity) in team.usage.iter() {
                let resource = amount::kubernetes_name(resource);
                let value = amount::value(resource, quantity);
                self.usage.get_or_create(&labels("resource", resource)).set(value);
            }
        }
    }

    fn respond(&self, path: &str) -> Response<String> {
        let mut response = Response::<String>::default();
        *response.status_mut() = match path {
            "/metrics" => {
                let format = "application/openmetrics-text; version=1.0.0; charset=utf-8";
                response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(format));
                encode(response.body_mut(), &self.registry).expect("a string takes any text");
                StatusCode::OK
            }
            "/readyz" if !self.is_ready.load(Ordering::Relaxed) => StatusCode::SERVICE_UNAVAILABLE,
            // This runs on the scheduler's thread, so an answer shows that the scheduler is not stuck.
            "/healthz" | "/readyz" => StatusCode::OK,
            _ => StatusCode::NOT_FOUND,
        };
        response
    }
}

pub async fn serve(listener: TcpListener, metrics: Arc<Metrics>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // The usual cause is a lack of file descriptors, which takes time to pass.
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        let metrics = metrics.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(metrics.respond(request.uri().path())))
        });
        let mut server = http1::Builder::new();
        tokio::spawn(
            server.timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service),
        );
    }
}
