//! The processes that tests start: copies of the scheduler, and programs of the control plane.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicUsize, Ordering};

use super::api::sandbox;
use super::eventually;

/// One copy of the scheduler, with the rights of its manifest.
pub struct Copy {
    child: Child,
    log: PathBuf,
}

impl Copy {
    /// A lease so long that no busy machine can make it run out.
    pub const STEADY: &str = "--lease-seconds=900";
    pub const BRIEF: &str = "--lease-seconds=3";

    pub fn start(option: &str) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let log = sandbox(&format!("copy-{}.out", COUNT.fetch_add(1, Ordering::Relaxed)));
        let file = File::create(&log).unwrap();
        let child = Command::new(env!("CARGO_BIN_EXE_fairshard-kubernetes"))
            .args(["--nodes=pool=gpu", "--listen=127.0.0.1:0", option])
            .env_clear()
            .env("KUBECONFIG", sandbox("fairshard"))
            .stdout(file.try_clone().unwrap())
            .stderr(file)
            .spawn()
            .unwrap();
        Self { child, log }
    }

    /// Starts a copy, and waits until it schedules.
    pub async fn leading(option: &str) -> Self {
        let copy = Self::start(option);
        copy.until_said("has read the cluster").await;
        copy
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn output(&self) -> String {
        fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub async fn until_said(&self, words: &str) {
        let check = async || self.output().contains(words).then_some(());
        eventually(&format!("the scheduler says {words:?}"), check).await;
    }

    pub fn signal(&self, name: &str) {
        run(Command::new("bash").args(["-c", &format!("kill -{name} {}", self.id())]));
    }

    /// The whole HTTP response.
    pub fn get(&self, path: &str) -> String {
        let output = self.output();
        let address = output.lines().find_map(|line| line.split_once("listening on ")).unwrap().1;
        let (mut stream, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    pub fn metric(&self, series: &str) -> f64 {
        let (metrics, start) = (self.get("/metrics"), format!("fairshard_{series} "));
        let value = metrics.lines().find_map(|line| line.strip_prefix(&start));
        value.map_or(0.0, |value| value.parse().unwrap())
    }

    pub async fn until_metric(&self, series: &str, least: f64) {
        let check = async || (self.metric(series) >= least).then_some(());
        eventually(&format!("{series} is {least}"), check).await;
    }
}

impl Drop for Copy {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("{}", self.output());
        } else {
            assert!(!self.output().contains("panicked"), "{}", self.output());
        }
    }
}

/// Has `sandbox.sh` start or stop a program.
pub fn control(arguments: &[&str]) {
    run(Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/sandbox.sh")).args(arguments));
}

/// Kubernetes's own scheduler, for as long as this lives.
pub struct KubeScheduler;

impl KubeScheduler {
    pub fn start(options: &[&str]) -> Self {
        control(&[&["start", "kube-scheduler"], options].concat());
        Self
    }
}

impl Drop for KubeScheduler {
    fn drop(&mut self) {
        control(&["stop", "kube-scheduler"]);
    }
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} has failed");
}
