//! Callers, a server and a clock take turns at one multiplexer, in any order.
//!
//! Everything that a client sends carries the number of its exchange, and the model server puts
//! that number in everything that it says about the call. So a crossed message shows at once.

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
use toolquay_protocol::{ClientCapabilities, Code, Hello, Message, Revision, RpcError};
use toolquay_stdio_adapter::{Client, Event, Multiplexer, Recipient, SessionId, Submission};

use self::support::{Audience, Host, message};

#[derive(Clone, Debug)]
enum Step {
    /// From a session, with an id that is also the progress token. Both collide freely.
    Call(u8, u8),
    Cancel(u8, u8),
    /// A session answers a question, whoever it was put to.
    Answer(u8, Index),
    Disconnect(Index),
    EndSession(u8),
    Listen(u8),
    ServerReads,
    /// About any call that it has ever read, even one that is long over.
    ServerSays(Saying, Index),
    ServerRestarts,
    ServerSleeps,
    Wait(u64),
}

#[derive(Clone, Copy, Debug)]
enum Saying {
    Reply,
    Failure,
    Progress,
    Log,
    Question,
}

fn step() -> impl Strategy<Value = Step> {
    let saying = select(
        &[Saying::Reply, Saying::Failure, Saying::Progress, Saying::Log, Saying::Question][..],
    );
    prop_oneof![
        6 => (0..4_u8, 0..2_u8).prop_map(|(session, id)| Step::Call(session, id)),
        2 => (0..4_u8, 0..2_u8).prop_map(|(session, id)| Step::Cancel(session, id)),
        3 => (0..4_u8, any::<Index>()).prop_map(|(session, which)| Step::Answer(session, which)),
        1 => any::<Index>().prop_map(Step::Disconnect),
        1 => (0..4_u8).prop_map(Step::EndSession),
        8 => Just(Step::ServerReads),
        12 => (saying, any::<Index>()).prop_map(|(saying, which)| Step::ServerSays(saying, which)),
        1 => (0..4_u8).prop_map(Step::Listen),
        1 => select(&[Step::ServerRestarts, Step::ServerSleeps][..]),
        1 => (1..8_u64).prop_map(Step::Wait),
    ]
}

struct Exchange {
    client: Client,
    id: Value,
    is_over: bool,
    /// The client was told that the server never saw it.
    certainly_unsent: bool,
}

#[derive(Default)]
struct Clients {
    exchanges: Vec<Exchange>,
    /// The gateway's id, the server's id, and the session that was asked.
    questions: Vec<(Value, Value, SessionId)>,
    /// The only session whose calls a cancellation may be ending now.
    cancelling: Option<SessionId>,
    results: usize,
}

impl Audience for Clients {
    fn hear(&mut self, to: usize, event: Event<Value>) {
        let Exchange { client, id, is_over, .. } = &self.exchanges[to];
        assert!(!is_over, "an event came after the end of exchange {to}: {event:?}");
        match &event {
            Event::Result(reply) => {
                assert_eq!((&reply["id"], &reply["result"]["about"]), (id, &json!(to)));
                self.results += 1;
            }
            Event::Error(reply) => {
                assert_eq!(&reply["id"], id);
                assert!(reply["error"].get("about").is_none_or(|about| *about == json!(to)));
            }
            Event::Message(notice) if notice["method"] == "notifications/progress" => {
                assert_eq!(
                    (&notice["params"]["progressToken"], &notice["params"]["about"]),
                    (id, &json!(to))
                );
            }
            Event::Message(unlabelled) => {
                let about: usize =
                    serde_json::from_value(unlabelled["params"]["about"].clone()).unwrap();
                assert_eq!(self.exchanges[about].client.caller, client.caller, "{unlabelled}");
                if !self.exchanges[about].is_over {
                    assert_eq!(
                        self.exchanges[about].client.session, client.session,
                        "{unlabelled}"
                    );
                }
                if let Some(id) = unlabelled.get("id") {
                    self.questions.push((
                        id.clone(),
                        unlabelled["params"]["own"].clone(),
                        client.session,
                    ));
                }
            }
            Event::Closed => assert!(id.is_null() || Some(client.session) == self.cancelling),
            Event::Accepted | Event::Listening => {}
        }
        self.exchanges[to].is_over = !matches!(event, Event::Message(_) | Event::Listening);
        self.exchanges[to].certainly_unsent =
            matches!(&event, Event::Error(reply) if reply["error"]["data"]["mayHaveRun"] == false);
    }
}

struct World {
    mux: Multiplexer<usize>,
    isolation: Isolation,
    clients: Host<Clients>,
    now: Instant,
    /// Every call that any process has read, and how many of them an earlier process did.
    read: Vec<Value>,
    before_restart: usize,
    questions_asked: usize,
}

impl World {
    fn new(isolation: Isolation) -> Self {
        let now = Instant::now();
        let mux = support::multiplexer(isolation, now);
        Self {
            mux,
            isolation,
            clients: Host::default(),
            now,
            read: Vec::new(),
            before_restart: 0,
            questions_asked: 0,
        }
    }

    fn open(&mut self, session: u8, id: Value) -> (Client, Recipient<usize>) {
        // A shared instance has two callers with two sessions each.
        let key = if self.isolation == Isolation::Shared { session / 2 } else { 0 };
        let hello = Hello {
            revision: Revision::LAST_LEGACY,
            capabilities: ClientCapabilities(u8::MAX.into()),
        };
        let client = Client {
            scopes: None,
            session: SessionId(session.into()),
            caller: Caller::Key(KeyId([key; 8])),
            hello,
        };
        if !self.mux.touch(client.session, self.now) {
            self.mux.join(&client, self.now, &mut self.clients).unwrap();
        }
        let recipient = Recipient { address: self.clients.0.exchanges.len(), streams: true };
        self.clients.0.exchanges.push(Exchange {
            client,
            id,
            is_over: false,
            certainly_unsent: false,
        });
        (client, recipient)
    }

    fn send(&mut self, session: u8, value: Value) {
        let (client, recipient) = self.open(session, value["id"].clone());
        let submission = Submission { message: &message(value), params: None };
        self.mux.client_sent(&client, recipient, (submission, None), self.now, &mut self.clients);
    }

    fn server_says(&mut self, value: Value) {
        self.mux.server_sent(&message(value), None, self.now, &mut self.clients);
    }

    fn server_reads(&mut self) {
        for line in support::read(&mut self.mux, &mut self.clients) {
            if line["method"] == "initialize" {
                self.server_says(json!({ "id": line["id"], "result": {} }));
            } else if line["method"] == "server/discover" {
                self.server_says(json!({ "id": line["id"], "error": {} }));
            } else if line["method"] == "tools/call" {
                let is_repeat = |earlier: &Value| {
                    earlier["id"] == line["id"]
                        || earlier["params"]["about"] == line["params"]["about"]
                };
                assert!(
                    !self.read.iter().any(is_repeat),
                    "an id was reused or a call was sent twice"
                );
                self.read.push(line);
            } else if let Some(from) = line["result"]["from"].as_u64() {
                let asked =
                    self.clients.0.questions.iter().find(|(_, own, _)| *own == line["id"]).unwrap();
                assert_eq!(
                    asked.2,
                    SessionId(from.into()),
                    "an answer came from a session that was not asked"
                );
            }
        }
    }

    fn say(&mut self, saying: Saying, which: Index) {
        // A new process cannot speak of the old one's work, but it could guess its ids.
        let known = match saying {
            Saying::Reply | Saying::Failure | Saying::Progress => &self.read[..],
            Saying::Log | Saying::Question => &self.read[self.before_restart..],
        };
        if known.is_empty() {
            return;
        }
        let call = which.get(known);
        let (about, token) = (&call["params"]["about"], &call["params"]["_meta"]["progressToken"]);
        self.questions_asked += 1;
        let own = self.questions_asked;
        self.server_says(match saying {
            Saying::Failure => json!({ "id": call["id"], "error": { "about": about } }),
            Saying::Reply => json!({ "id": call["id"], "result": { "about": about } }),
            Saying::Progress => json!({ "method": "notifications/progress", "params": { "progressToken": token, "about": about } }),
            Saying::Log => json!({ "method": "notifications/message", "params": { "level": "info", "about": about } }),
            Saying::Question => json!({ "id": own, "method": "elicitation/create", "params": { "about": about, "own": own } }),
        });
    }

    fn take(&mut self, step: &Step) {
        match *step {
            Step::Call(session, id) => {
                let params = json!({ "name": "t", "about": self.clients.0.exchanges.len(), "_meta": { "progressToken": id } });
                self.send(session, json!({ "id": id, "method": "tools/call", "params": params }));
            }
            Step::Cancel(session, id) => {
                self.clients.0.cancelling = Some(SessionId(session.into()));
                self.send(
                    session,
                    json!({ "method": "notifications/cancelled", "params": { "requestId": id } }),
                );
                self.clients.0.cancelling = None;
            }
            Step::Answer(session, which) if !self.clients.0.questions.is_empty() => {
                let id = which.get(&self.clients.0.questions).0.clone();
                self.send(session, json!({ "id": id, "result": { "from": session } }));
            }
            Step::Disconnect(which) if !self.clients.0.exchanges.is_empty() => {
                let address = which.index(self.clients.0.exchanges.len());
                let exchange = &mut self.clients.0.exchanges[address];
                // A call outlives its connection. A stream of unsolicited messages does not.
                exchange.is_over |= exchange.id.is_null();
                self.mux.disconnected(exchange.client.session, address, &mut self.clients);
            }
            Step::Answer(..) | Step::Disconnect(_) => {}
            Step::EndSession(session) => {
                let error = RpcError::new(Code::NotFound, "ended");
                self.mux.end_session(SessionId(session.into()), &error, &mut self.clients);
            }
            Step::Listen(session) => {
                let (client, recipient) = self.open(session, Value::Null);
                self.mux.listen(&client, recipient.address, false, &mut self.clients);
            }
            Step::ServerSleeps => {
                self.mux.sleep("slept", self.now, &mut self.clients);
                self.mux.wake(self.now);
                self.mux.started(self.now);
                self.before_restart = self.read.len();
            }
            Step::ServerReads => self.server_reads(),
            Step::ServerSays(saying, which) => self.say(saying, which),
            Step::ServerRestarts => {
                self.mux.exited(
                    "exited",
                    Next::Restart(Duration::from_secs(1)),
                    self.now,
                    &mut self.clients,
                );
                self.mux.started(self.now);
                self.before_restart = self.read.len();
            }
            Step::Wait(seconds) => {
                self.now += Duration::from_secs(seconds);
                self.mux.tick(self.now, &mut self.clients);
            }
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_interleaving_crosses_repeats_or_loses_a_message(
        isolation in select(&[Isolation::Shared, Isolation::Caller][..]),
        steps in prop::collection::vec(step(), 0..80),
    ) {
        let mut world = World::new(isolation);
        steps.iter().for_each(|step| world.take(step));

        // Whatever has happened, a new call works.
        let results = world.clients.0.results;
        for step in [Step::Call(0, 0), Step::ServerReads, Step::ServerReads, Step::ServerReads] {
            world.take(&step);
        }
        let last = world.read.last().unwrap().clone();
        world.server_says(json!({ "id": last["id"], "result": { "about": last["params"]["about"] } }));
        prop_assert_eq!(world.clients.0.results, results + 1);

        world.mux.close_listeners(&mut world.clients);
        world.take(&Step::Wait(60));
        prop_assert!(world.clients.0.exchanges.iter().all(|exchange| exchange.is_over));
        prop_assert!(!world.mux.has_sessions() && world.mux.idle_since().is_some());
        for call in &world.read {
            let number: usize = serde_json::from_value(call["params"]["about"].clone()).unwrap();
            prop_assert!(!world.clients.0.exchanges[number].certainly_unsent);
        }
    }
}

#[test]
fn a_call_waits_out_a_short_back_off_but_not_a_long_one() {
    for (seconds, is_refused) in [(4, false), (8, true)] {
        let mut world = World::new(Isolation::Caller);
        world.mux.exited(
            "exited",
            Next::Restart(Duration::from_secs(seconds)),
            world.now,
            &mut world.clients,
        );
        world.take(&Step::Call(0, 0));
        assert_eq!(world.clients.0.exchanges[0].certainly_unsent, is_refused);
        world.mux.started(world.now);
        world.server_reads();
        world.server_reads();
        assert_eq!(world.read.is_empty(), is_refused);
    }
}

#[test]
fn one_callers_sessions_and_subscriptions_cannot_keep_another_out() {
    struct Errors(usize);
    impl Audience for Errors {
        fn hear(&mut self, _: usize, event: Event<Value>) {
            self.0 += usize::from(matches!(event, Event::Error(_)));
        }
    }
    let World { mut mux, mut now, .. } = World::new(Isolation::Shared);
    let mut errors = Host(Errors(0));
    let hello = Hello { revision: Revision::LAST_LEGACY, capabilities: ClientCapabilities(0) };
    let level =
        message(json!({ "id": 1, "method": "logging/setLevel", "params": { "level": "info" } }));
    let subscribe =
        message(json!({ "id": 1, "method": "resources/subscribe", "params": { "uri": "a://b" } }));
    let recipient = Recipient { address: 0, streams: false };
    let mut visit = |session, key, request: &Message| {
        now += Duration::from_millis(1);
        let client = Client::new(SessionId(session), Caller::Key(KeyId([key; 8])), hello);
        mux.join(&client, now, &mut errors).unwrap();
        let submission = Submission { message: request, params: None };
        mux.client_sent(&client, recipient, (submission, None), now, &mut errors);
        // The model server accepts everything, once it has been greeted in its own era.
        while let lines @ [_, ..] = &support::read(&mut mux, &mut errors)[..] {
            for line in lines.iter().filter(|line| line["id"].is_number()) {
                mux.server_sent(
                    &message(json!({ "id": line["id"], "result": {} })),
                    None,
                    now,
                    &mut errors,
                );
            }
        }
    };
    visit(0, 0, &subscribe);
    (1..5000).for_each(|session| visit(session, 1, &subscribe));
    (5000..40_000).for_each(|session| visit(session, 1, &level));
    visit(40_000, 0, &subscribe);
    assert_eq!(errors.0.0, 0);
    assert!(mux.touch(SessionId(0), now), "the other caller's oldest session is kept");
}
