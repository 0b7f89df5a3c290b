mod admin;
mod gateway;
mod http;
mod planes;
mod remote;
mod session;
mod source;

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub use self::admin::Api;
pub use self::gateway::{Gateway, Refuse, Setup, toolquay};
pub use self::http::{Connection, Response};
pub use self::planes::DataPlane;
pub use self::remote::{Fixture, Remote};
pub use self::session::{Session, call_body};
pub use self::source::Folder;

/// Long enough for a loaded machine. No test asserts that something is fast.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A file that `scripts/test` has put under `tests/peers`.
pub fn peer(path: &str) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/peers").join(path);
    assert!(path.exists(), "{} is missing; run scripts/test", path.display());
    path
}

/// An entry for the fake server, with `options` added.
pub fn fake(options: Value) -> Value {
    let mut entry = json!({ "command": "node", "args": [peer("fake-server.js")] });
    entry.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
    entry
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "it never came true that {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

#[track_caller]
pub fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "expected {part:?} in: {text:.2000}");
}

/// Asks `unshare`, so that a fault in the gateway cannot pass for a host that refuses.
#[track_caller]
pub fn skip_without_namespaces() -> bool {
    let trial =
        std::process::Command::new("unshare").args(["-Urmpf", "--mount-proc", "true"]).output();
    let is_refused = !trial.unwrap().status.success();
    if is_refused {
        // The test runner would swallow `eprintln!`.
        let test = std::panic::Location::caller();
        let _ = writeln!(std::io::stderr(), "SKIPPED {test}: this host refuses user namespaces");
    }
    is_refused
}

/// Ends a test early, saying so, on a host that cannot make a sandbox.
macro_rules! needs_sandbox {
    () => {
        if crate::support::skip_without_namespaces() {
            return;
        }
    };
}
pub(crate) use needs_sandbox;

/// How many processes have `marker` in their command line.
pub fn processes_marked(marker: &str) -> usize {
    let lines = std::fs::read_dir("/proc")
        .unwrap()
        .filter_map(|entry| std::fs::read(entry.ok()?.path().join("cmdline")).ok());
    lines.filter(|line| String::from_utf8_lossy(line).contains(marker)).count()
}
