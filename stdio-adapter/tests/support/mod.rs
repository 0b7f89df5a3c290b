//! A multiplexer with no process behind it.

use std::rc::Rc;
use std::time::{Duration, Instant};

use serde_json::Value;
use toolquay_config::link::LogSource;
use toolquay_config::{Isolation, Limits, Policy, Route};
use toolquay_protocol::list::Listing;
use toolquay_protocol::{Message, Splice};
use toolquay_stdio_adapter::{Budget, Client, Event, ListFilter, Multiplexer, Outputs, Profile};

pub const TIMEOUT: Duration = Duration::from_secs(10);

/// Its process has just started. An address is the number of an exchange.
pub fn multiplexer(isolation: Isolation, now: Instant) -> Multiplexer<usize> {
    let policy = Policy { isolation, timeout: TIMEOUT, ..Policy::default() };
    let route = Route::fixed("model".parse().unwrap(), policy, None);
    let budget = Budget::new(1 << 30, 0);
    let profile = Profile::new(&route, [7; 16], &Limits::DEFAULT, [&budget; 2]);
    let mut mux = Multiplexer::new(Rc::new(profile), now);
    mux.wake(now);
    mux.started(now);
    mux
}

pub fn message(mut value: Value) -> Message<'static> {
    value["jsonrpc"] = "2.0".into();
    Message::parse(value.to_string().into_bytes().into(), None).unwrap()
}

/// What the server has been sent since it last read.
pub fn read(mux: &mut Multiplexer<usize>, out: &mut impl Outputs<usize>) -> Vec<Value> {
    let mut batch = Vec::new();
    mux.take_outgoing(&mut batch, out);
    let lines = batch.split_inclusive(|byte| *byte == b'\n');
    lines.map(|line| serde_json::from_slice(line).unwrap()).collect()
}

/// The clients' side, which checks each event as it comes.
pub trait Audience {
    fn hear(&mut self, exchange: usize, event: Event<Value>);
}

#[derive(Default)]
pub struct Host<T>(pub T);

impl<T: Audience> Outputs<usize> for Host<T> {
    fn deliver(&mut self, to: usize, event: Event<Splice<'_>>) {
        self.0.hear(to, event.map(|message| serde_json::from_slice(&message.to_vec()).unwrap()));
    }

    fn log(&mut self, _: LogSource, _: &[u8]) {}

    fn greeted(&mut self) {}

    fn broken(&mut self, cause: Option<&str>) {
        panic!("the model server does nothing wrong: {cause:?}");
    }

    fn list_filter(&self, _: &Client, _: Listing) -> Option<ListFilter> {
        None
    }

    fn may_read(&self, _: &Client, _: &str) -> bool {
        true
    }

    fn may_call(&self, _: &Client, _: &str) -> bool {
        true
    }

    fn is_narrowed(&self, _: &Client) -> bool {
        false
    }

    fn clock(&self) -> Instant {
        Instant::now()
    }

    fn timestamp(&self) -> String {
        String::new()
    }
}
