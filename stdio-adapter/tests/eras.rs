//! Clients of both eras, a server of either and a clock take turns, in any order.
//!
//! Each call carries its own number, and the model server puts that in all that it says of it.

#![allow(clippy::unwrap_used)]

mod support;

use std::time::{Duration, Instant};

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};
use toolquay_config::Caller;
use toolquay_config::link::Next;
use toolquay_config::{Isolation, KeyId};
use toolquay_protocol::{ClientCapabilities, Era, Hello, Revision};
use toolquay_stdio_adapter::{Client, Event, Multiplexer, Recipient, SessionId, Submission};

use self::support::{Audience, Host, message};

#[derive(Clone, Debug)]
enum Step {
    Call(u8),
    List(u8),
    /// A client answers a question, whoever it was put to.
    Answer(u8, Index),
    Disconnect(Index),
    ServerReads,
    ServerReplies(Index),
    ServerAsks(Index),
    ServerChanges,
    ServerRestarts,
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..4_u8).prop_map(Step::Call),
        3 => (0..4_u8).prop_map(Step::List),
        8 => (0..4_u8, any::<Index>()).prop_map(|(client, which)| Step::Answer(client, which)),
        1 => any::<Index>().prop_map(Step::Disconnect),
        10 => Just(Step::ServerReads),
        6 => any::<Index>().prop_map(Step::ServerReplies),
        6 => any::<Index>().prop_map(Step::ServerAsks),
        1 => select(&[Step::ServerChanges, Step::ServerChanges, Step::ServerRestarts][..]),
        1 => (1..8_u64).prop_map(Step::Wait),
    ]
}

struct Exchange {
    client: Client,
    /// The first exchange of its call.
    call: usize,
    /// How often the list had changed when it began.
    changes: u64,
    is_over: bool,
}

#[derive(Default)]
struct Clients {
    exchanges: Vec<Exchange>,
    /// A legacy request or an `input_required`, with the call that it came on.
    questions: Vec<(Value, usize)>,
}

impl Clients {
    fn caller_of(&self, about: &Value) -> Caller {
        self.exchanges[usize::try_from(about.as_u64().unwrap()).unwrap()].client.caller
    }
}

impl Audience for Clients {
    fn hear(&mut self, to: usize, event: Event<Value>) {
        let Exchange { client, call, changes, is_over } = self.exchanges[to];
        assert!(!is_over, "an event came after the end of exchange {to}: {event:?}");
        self.exchanges[to].is_over = !matches!(event, Event::Message(_));
        match event {
            Event::Message(notice) if notice["id"].is_null() => {}
            Event::Message(question) => {
                assert_eq!(client.era(), Era::Legacy);
                assert_eq!(self.caller_of(&question["params"]["about"]), client.caller);
                self.questions.push((question, call));
            }
            Event::Result(Value::Object(mut reply)) => {
                let result = reply["result"].take();
                assert_eq!(reply["id"], to);
                assert_eq!(result["resultType"].is_string(), client.era() == Era::Modern);
                if let Some(questions) = result["inputRequests"].as_object() {
                    for question in questions.values() {
                        assert_eq!(self.caller_of(&question["params"]["about"]), client.caller);
                    }
                    self.questions.push((result, call));
                } else if result["tools"].is_array() {
                    assert_eq!(self.caller_of(&result["about"]), client.caller);
                    assert!(result["changes"].as_u64().unwrap() >= changes, "the list is outdated");
                } else {
                    assert_eq!(result["about"], call);
                }
            }
            _ => {}
        }
    }
}

struct World {
    mux: Multiplexer<usize>,
    isolation: Isolation,
    era: Era,
    clients: Host<Clients>,
    now: Instant,
    changes: u64,
    /// The requests that the server has not finished, each with the list as it was then.
    open: Vec<(Value, u64)>,
    /// Calls that the server has been sent, and has not asked to be sent again.
    begun: Vec<Value>,
    /// What each of a legacy server's questions was about.
    asked: Vec<Value>,
}

impl World {
    /// Odd clients are stateless. A shared instance has two callers.
    fn client(&self, number: u8) -> Client {
        let key = if self.isolation == Isolation::Shared { number / 2 } else { 0 };
        let revision = if number % 2 == 1 { Revision::MODERN } else { Revision::LAST_LEGACY };
        let (caller, hello) = (
            Caller::Key(KeyId([key + 1; 8])),
            Hello { revision, capabilities: ClientCapabilities(8) },
        );
        let session = if number % 2 == 1 {
            SessionId::stateless(caller, hello)
        } else {
            SessionId(number.into())
        };
        Client::new(session, caller, hello)
    }

    fn send(&mut self, client: Client, call: Option<usize>, mut value: Value) {
        let address = self.clients.0.exchanges.len();
        self.clients.0.exchanges.push(Exchange {
            client,
            call: call.unwrap_or(address),
            changes: self.changes,
            is_over: false,
        });
        if value["method"].is_string() {
            value["id"] = address.into();
            if client.era() == Era::Modern {
                value["params"]["_meta"] =
                    json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28" });
            }
        }
        if !self.mux.touch(client.session, self.now) {
            self.mux.join(&client, self.now, &mut self.clients).unwrap();
        }
        let submission = Submission { message: &message(value), params: None };
        self.mux.client_sent(
            &client,
            Recipient { address, streams: true },
            (submission, None),
            self.now,
            &mut self.clients,
        );
    }

    fn answer(&mut self, client: Client, which: Index) {
        let (question, call) = which.get(&self.clients.0.questions).clone();
        let answer = json!({ "from": client.caller.tag() });
        match (question["inputRequests"].as_object(), client.era()) {
            (None, Era::Legacy) => {
                self.send(client, None, json!({ "id": question["id"], "result": answer }))
            }
            (Some(questions), Era::Modern) => {
                let answers: Value =
                    questions.keys().map(|key| (key.clone(), answer.clone())).collect();
                let params = json!({ "name": "t", "arguments": call, "inputResponses": answers, "requestState": question["requestState"] });
                self.send(client, Some(call), json!({ "method": "tools/call", "params": params }));
            }
            _ => {}
        }
    }

    fn says(&mut self, value: Value) {
        self.mux.server_sent(&message(value), None, self.now, &mut self.clients);
    }

    fn replies(&mut self, request: &Value, mut result: Value) {
        if self.era == Era::Modern && result["resultType"].is_null() {
            result["resultType"] = "complete".into();
        }
        self.says(json!({ "id": request["id"], "result": result }));
    }

    fn server_reads(&mut self) {
        for line in support::read(&mut self.mux, &mut self.clients) {
            let (params, tag) =
                (&line["params"], |about| json!(self.clients.0.caller_of(about).tag()));
            match (line["method"].as_str(), self.era) {
                (Some("initialize"), Era::Legacy) => self.replies(&line, json!({})),
                (Some("server/discover"), Era::Modern) => {
                    self.replies(&line, json!({ "supportedVersions": ["2026-07-28"] }))
                }
                (Some("initialize" | "server/discover"), _) => {
                    self.says(json!({ "id": line["id"], "error": { "code": -32022 } }))
                }
                (Some("tools/list"), _) => self.open.push((line, self.changes)),
                (Some("tools/call"), era) => {
                    assert_eq!(
                        params["_meta"]["io.modelcontextprotocol/protocolVersion"].is_string(),
                        era == Era::Modern
                    );
                    if let Some(answer) = params["inputResponses"].get("only") {
                        assert_eq!(
                            (&answer["from"], &params["requestState"]),
                            (&tag(&params["arguments"]), &json!("own"))
                        );
                    }
                    // A stateless client may replay a stateless server's state. That is between them.
                    let about = usize::try_from(params["arguments"].as_u64().unwrap()).unwrap();
                    let is_direct = era == Era::Modern
                        && params["requestState"].is_string()
                        && self.clients.0.exchanges[about].client.era() == era;
                    assert!(
                        is_direct || !self.begun.contains(&params["arguments"]),
                        "a call was sent twice"
                    );
                    self.begun.push(params["arguments"].clone());
                    self.open.push((line, self.changes));
                }
                (None, _) if line["result"].is_object() => {
                    assert_eq!(
                        line["result"]["from"],
                        tag(&self.asked[usize::try_from(line["id"].as_u64().unwrap()).unwrap()])
                    );
                }
                _ => {}
            }
        }
    }

    fn server_asks(&mut self, index: usize) {
        let about = self.open[index].0["params"]["arguments"].clone();
        let mut question = json!({ "method": "elicitation/create", "params": { "about": about } });
        match self.era {
            _ if about.is_null() => {}
            Era::Legacy => {
                question["id"] = self.asked.len().into();
                self.asked.push(about);
                self.says(question);
            }
            Era::Modern => {
                self.begun.retain(|call| *call != about);
                let result = json!({ "resultType": "input_required", "inputRequests": { "only": question }, "requestState": "own" });
                let (request, _) = self.open.remove(index);
                self.replies(&request, result);
            }
        }
    }

    fn take(&mut self, step: &Step) {
        let next = self.clients.0.exchanges.len();
        match *step {
            Step::Call(client) => self.send(
                self.client(client),
                None,
                json!({ "method": "tools/call", "params": { "name": "t", "arguments": next } }),
            ),
            Step::List(client) => self.send(
                self.client(client),
                None,
                json!({ "method": "tools/list", "params": { "name": next } }),
            ),
            Step::Answer(client, which) if !self.clients.0.questions.is_empty() => {
                self.answer(self.client(client), which)
            }
            Step::Disconnect(which) if next > 0 => {
                let exchange = &mut self.clients.0.exchanges[which.index(next)];
                exchange.is_over |= exchange.client.era() == Era::Modern;
                self.mux.disconnected(
                    exchange.client.session,
                    which.index(next),
                    &mut self.clients,
                );
            }
            Step::ServerReads => self.server_reads(),
            Step::ServerReplies(which) if !self.open.is_empty() => {
                let (request, changes) = self.open.remove(which.index(self.open.len()));
                let result = match request["method"].as_str() {
                    Some("tools/list") => {
                        json!({ "tools": [], "about": request["params"]["name"], "changes": changes })
                    }
                    _ => json!({ "about": request["params"]["arguments"] }),
                };
                self.replies(&request, result);
            }
            Step::ServerAsks(which) if !self.open.is_empty() => {
                self.server_asks(which.index(self.open.len()))
            }
            Step::ServerChanges => {
                self.changes += 1;
                self.says(json!({ "method": "notifications/tools/list_changed" }));
            }
            Step::ServerRestarts => {
                self.mux.exited(
                    "exited",
                    Next::Restart(Duration::from_secs(1)),
                    self.now,
                    &mut self.clients,
                );
                self.mux.started(self.now);
                self.open.clear();
            }
            Step::Wait(seconds) => {
                self.now += Duration::from_secs(seconds);
                self.mux.tick(self.now, &mut self.clients);
            }
            _ => {}
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_interleaving_crosses_callers_repeats_a_call_or_serves_an_outdated_list(
        isolation in select(&[Isolation::Shared, Isolation::Caller][..]),
        era in select(&[Era::Legacy, Era::Modern][..]),
        steps in prop::collection::vec(step(), 0..80),
    ) {
        let now = Instant::now();
        let mux = support::multiplexer(isolation, now);
        let mut world = World { mux, isolation, era, clients: Host::default(), now, changes: 0, open: Vec::new(), begun: Vec::new(), asked: Vec::new() };
        steps.iter().for_each(|step| world.take(step));

        for step in [Step::ServerReads, Step::ServerReads, Step::Wait(60), Step::Wait(60)] {
            world.take(&step);
        }
        prop_assert!(world.clients.0.exchanges.iter().all(|exchange| exchange.is_over));
        prop_assert!(!world.mux.has_sessions() && world.mux.idle_since().is_some());
    }
}
