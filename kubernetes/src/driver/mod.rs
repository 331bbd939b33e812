//! The I/O around the [`Scheduler`]. All of it is one task on one thread, so that dropping that task
//! stops every write at once.

mod lease;
mod metrics;
mod shadow;
mod watch;
mod write;

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use futures::StreamExt;
use kube::Client;
use kube::core::Selector;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, interval, sleep_until};

use self::lease::Election;
use self::metrics::Metrics;
use self::shadow::Shadow;
use self::write::Writer;
use crate::objects::{UnixTime, parse_selector};
use crate::scheduler::{Action, Failure, Scheduler};

/// Changes gather for at least this long between rounds.
const ROUND_GAP: Duration = Duration::from_millis(10);
/// How often the gauges are brought up to date, and the wall clock is read again.
const REPORT_INTERVAL: Duration = Duration::from_secs(2);

/// Schedules the pods of one Kubernetes node pool, with guarantees, fair shares, gangs and backfill.
///
/// It finds the cluster as kubectl does, or from inside it.
#[derive(Debug, clap::Parser)]
#[command(version)]
pub struct Options {
    /// The nodes of the pool, which no other scheduler may fill, such as pool=gpu
    #[arg(long, value_name = "LABEL_SELECTOR", value_parser = parse_selector)]
    nodes: Selector,
    /// The schedulerName of the pods to place
    #[arg(long, value_name = "NAME", default_value = "fairshard")]
    scheduler_name: String,
    /// The namespace of the ConfigMap and the Lease, which are both called fairshard
    #[arg(long, default_value = "fairshard")]
    namespace: String,
    /// Write nothing: print what would be done, and a report when stopped
    #[arg(long)]
    shadow: bool,
    /// Serve /metrics, /healthz and /readyz here, such as 127.0.0.1:8080
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<SocketAddr>,
    /// How long a leader must be silent before another copy takes over
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u16).range(2..))]
    lease_seconds: u16,
}

/// The name of the policy's ConfigMap, and of the Lease.
const OWN_NAME: &str = "fairshard";

/// Where actions go.
trait Output {
    fn start(&mut self, action: Action);

    /// Works on the actions until one fails. Dropping this future loses nothing.
    async fn next_failure(&mut self) -> Failure;
}

/// Runs until SIGINT or SIGTERM.
pub async fn run(options: Options) -> Result<()> {
    let mut config = kube::Config::infer().await.context("cannot find a cluster")?;
    // A 429 is how a disruption budget says no, so the client must not retry it.
    config.default_retry = false;
    let (client, metrics) = (Client::try_from(config)?, Arc::new(Metrics::default()));
    if let Some(address) = options.listen {
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        tracing::info!("listening on {}", listener.local_addr()?);
        tokio::spawn(metrics::serve(listener, metrics.clone()));
    }

    let mut scheduler = Scheduler::default();
    let work = async {
        if options.shadow {
            return schedule(&mut scheduler, Shadow::default(), &client, &options, &metrics).await;
        }
        let election = Election::new(&client, &options);
        loop {
            let term = election.win(&metrics).await;
            let writer = Writer::new(&client, &options, &metrics);
            term.lead(schedule(&mut scheduler, writer, &client, &options, &metrics)).await;
            tracing::warn!("lost the lease");
            scheduler = Scheduler::default();
            metrics.show(None);
        }
    };
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        () = work => {}
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    if options.shadow {
        shadow::print(scheduler.report());
    }
    Ok(())
}

/// The scheduler's loop, which never ends.
async fn schedule(
    scheduler: &mut Scheduler,
    mut output: impl Output,
    client: &Client,
    options: &Options,
    metrics: &Metrics,
) {
    metrics.set_ready(false);
    let mut changes = pin!(watch::cluster(client, options, metrics).await);
    metrics.set_ready(true);
    tracing::info!("has read the cluster");

    let (mut reports, mut timer) = (interval(REPORT_INTERVAL), pin!(sleep_until(Instant::now())));
    let (mut rests_until, mut is_round_due) = (Instant::now(), false);
    loop {
        tokio::select! {
            Some(batch) = changes.next() => batch.into_iter().for_each(|it| scheduler.apply(it)),
            failure = output.next_failure() => scheduler.undo(failure),
            _ = reports.tick() => metrics.show(Some(&scheduler.report())),
            () = &mut timer, if is_round_due => {
                let began = Instant::now();
                scheduler.round(wall_clock()).into_iter().for_each(|action| output.start(action));
                metrics.count_round(began.elapsed());
                // Slow rounds leave half of the time to watching and writing.
                rests_until = Instant::now() + ROUND_GAP.max(began.elapsed());
            }
        }
        let wait = scheduler.next_round().map(|time| time.saturating_sub(wall_clock()));
        is_round_due = wait.is_some();
        let due = match wait {
            Some(Duration::ZERO) | None => rests_until,
            Some(wait) => rests_until.max(Instant::now() + wait),
        };
        if due != timer.deadline() {
            timer.as_mut().reset(due);
        }
    }
}

fn wall_clock() -> UnixTime {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
