//! Whatever a server does and however it is stopped, a list that is recited while it sleeps is the
//! one that a fresh process would give.

#![allow(clippy::unwrap_used)]

mod support;

use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use toolquay_config::Caller;
use toolquay_config::{Isolation, Recollection};
use toolquay_protocol::{Hello, Revision};
use toolquay_stdio_adapter::{Client, Event, Multiplexer, Recipient, SessionId, Submission};

use self::support::{Audience, Host, message};

/// The model announces changes to the first, and keeps quiet about the second.
const LISTS: [&str; 2] = ["tools", "resources"];

#[derive(Clone, Copy, Debug)]
enum Step {
    List(usize),
    /// A call that changes nothing, or one list, on disk or only in the process.
    Call(Option<(usize, bool)>),
    Tick,
    /// As when it is idle, or else at once.
    Sleep(bool),
}

#[derive(Default)]
struct LastResult(Value);

impl Audience for LastResult {
    fn hear(&mut self, _: usize, event: Event<Value>) {
        if let Event::Result(reply) | Event::Error(reply) = event {
            self.0 = reply;
        }
    }
}

struct World {
    mux: Multiplexer<usize>,
    host: Host<LastResult>,
    now: Instant,
    stored: Option<Recollection>,
    on_disk: [u32; 2],
    in_process: [u32; 2],
    recitals: usize,
}

impl World {
    fn list(&self, which: usize) -> Value {
        let name = format!("{}.{}", self.on_disk[which], self.in_process[which]);
        json!({ LISTS[which]: [{ "name": name, "uri": name }] })
    }

    /// Returns whether the request was answered with no process.
    fn request(&mut self, method: &str, params: &Value) -> bool {
        let hello = Hello { revision: Revision::LAST_LEGACY, capabilities: Default::default() };
        let client = Client::new(SessionId(1), Caller::Anonymous, hello);
        let request = message(json!({ "id": 1, "method": method, "params": params }));
        self.mux.join(&client, self.now, &mut self.host).unwrap();
        if self.mux.is_asleep() && !self.mux.recall(self.stored.clone(), &request) {
            self.mux.wake(self.now);
            self.mux.started(self.now);
        }
        let submission = Submission { message: &request, params: None };
        let recipient = Recipient { address: 0, streams: false };
        self.mux.client_sent(&client, recipient, (submission, None), self.now, &mut self.host);
        self.serve();
        self.mux.is_asleep()
    }

    fn serve(&mut self) {
        while let lines @ [_, ..] = &support::read(&mut self.mux, &mut self.host)[..] {
            for line in lines.iter().filter(|line| line["id"].is_number()) {
                let result = match line["method"].as_str().unwrap() {
                    "initialize" => json!({ "capabilities": { "tools": {}, "resources": {} } }),
                    "tools/list" => self.list(0),
                    "resources/list" => self.list(1),
                    "tools/call" => self.call(&line["params"]["arguments"]["change"]),
                    _ => json!({ "resourceTemplates": [] }),
                };
                self.send(json!({ "id": line["id"], "result": result }));
            }
        }
    }

    fn call(&mut self, change: &Value) -> Value {
        if let Ok((which, is_lasting)) = serde_json::from_value::<(usize, bool)>(change.clone()) {
            (if is_lasting { &mut self.on_disk } else { &mut self.in_process })[which] += 1;
            if which == 0 {
                self.send(json!({ "method": "notifications/tools/list_changed" }));
            }
        }
        json!({})
    }

    fn send(&mut self, value: Value) {
        self.mux.server_sent(&message(value), None, self.now, &mut self.host);
    }

    fn remember(&mut self) {
        self.stored = self.mux.take_recollection().map(|(_, own)| own).or(self.stored.take());
    }

    fn take(&mut self, step: Step) {
        match step {
            Step::List(which) => {
                if self.request(&format!("{}/list", LISTS[which]), &json!({})) {
                    assert_eq!(self.host.0.0["result"], self.list(which));
                    self.recitals += 1;
                }
            }
            Step::Call(change) => {
                assert!(!self.request(
                    "tools/call",
                    &json!({ "name": "t", "arguments": { "change": change } })
                ));
            }
            Step::Tick => {
                self.now += Duration::from_millis(250);
                self.mux.tick(self.now, &mut self.host);
                self.remember();
            }
            Step::Sleep(is_idle) => {
                if is_idle {
                    // The clock has always moved between a last call and the idle limit.
                    self.now += Duration::from_secs(1);
                    while !self.mux.prepare_to_sleep() {
                        self.serve();
                    }
                }
                self.remember();
                self.mux.sleep("was stopped", self.now, &mut self.host);
                self.in_process = [0; 2];
            }
        }
    }
}

fn run(steps: &[Step]) -> World {
    let now = Instant::now();
    let (mux, host) = (support::multiplexer(Isolation::Caller, now), Host::default());
    let mut world =
        World { mux, host, now, stored: None, on_disk: [0; 2], in_process: [0; 2], recitals: 0 };
    steps.iter().for_each(|step| world.take(*step));
    world
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (0..2_usize).prop_map(Step::List),
        2 => proptest::option::of((0..2_usize, any::<bool>())).prop_map(Step::Call),
        1 => Just(Step::Tick),
        2 => any::<bool>().prop_map(Step::Sleep),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_is_recited_is_what_a_fresh_process_would_list(steps in proptest::collection::vec(step(), 0..24)) {
        run(&steps);
    }
}

#[test]
fn lists_that_use_has_not_changed_are_recited() {
    use Step::{Call, List, Sleep};
    assert_eq!(run(&[List(0), List(1), Call(None), Sleep(true), List(0), List(1)]).recitals, 2);
    assert_eq!(run(&[Call(None), Sleep(true), List(0)]).recitals, 1);
}
