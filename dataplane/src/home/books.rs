//! One server's callers: what each may still do, and what each has done since the last report.
//!
//! Every request to a server passes its home worker, so these counts are exact without a lock.

use std::cell::RefCell;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use foldhash::HashMap;
use toolquay_config::usage::{self, Account, Denial, OTHER_TOOLS, Series, Tally, Usage};
use toolquay_config::{Caller, RateLimit, Route};
use toolquay_protocol::{Message, Method};
use toolquay_stdio_adapter::Meter;

use crate::http::Refusal;
use crate::limits::{Counter, Network, Window};
use crate::worker::Worker;

/// For one caller between two reports. Clients choose the names.
const MAX_TOOLS: usize = 256;
const MAX_TOOL_NAME_BYTES: usize = 128;
/// Past this, further addresses at a keyless server share one allowance.
const MAX_CALLERS: usize = 1 << 18;
/// A client that has used up a low limit can still connect, and hear why it is refused.
const LEAST_HANDSHAKES: u32 = 16;

#[derive(Default)]
pub struct Books {
    /// Without keys, a rate limit tells callers apart by address.
    pages: HashMap<(Caller, Option<Network>), Page>,
    counter: Option<Arc<Counter>>,
}

struct Page {
    /// For handshakes, and for all else.
    windows: [Window; 2],
    /// The key's own.
    quota: Option<(u32, Arc<Counter>)>,
    tools: HashMap<Box<str>, Rc<RefCell<Tally>>>,
    methods: Vec<(Method, Rc<RefCell<Tally>>)>,
}

impl Books {
    /// Has `send` pass a request on, unless its caller is over a limit. One that is refused, here
    /// or there, counts against none.
    #[inline]
    pub fn admit(
        &mut self,
        worker: &Worker,
        (route, caller, address): (&Route, Caller, IpAddr),
        (method, request): (Method, &Message),
        send: impl FnOnce(Meter) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let (now, policy) = (Instant::now(), &route.policy);
        let network = (caller == Caller::Anonymous && policy.rate_limit.is_some())
            .then(|| Network::from(address))
            .filter(|own| {
                self.pages.len() < MAX_CALLERS || self.pages.contains_key(&(caller, Some(*own)))
            });
        let page = self.pages.entry((caller, network)).or_insert_with(|| Page::new(worker, caller));

        let is_handshake = matches!(method, Method::Initialize | Method::Discover);
        let least = if is_handshake { LEAST_HANDSHAKES } else { 0 };
        let rate =
            policy.rate_limit.map(|own| RateLimit { requests: own.requests.max(least), ..own });
        if let Some(rate) = rate
            && let Err(wait) = page.windows[usize::from(is_handshake)].check(rate, now)
        {
            worker.note_denial(Some(&route.name), Denial::RateLimit);
            let (requests, seconds) = (rate.requests, rate.window.as_secs());
            let text = format!("the rate limit of {requests} in {seconds} s is reached");
            return Err(Refusal::for_now(text, wait));
        }

        let tally = page.tally(method, request);
        let of_server = policy.monthly_quota.map(|quota| {
            let shared = || worker.quotas.counter(Account::Server(route.name.clone()));
            (quota, &**self.counter.get_or_insert_with(shared))
        });
        let of_key = page.quota.as_ref().map(|(quota, counter)| (*quota, &**counter));
        let quotas = if usage::is_call(method) { [of_key, of_server] } else { [None; 2] };
        take_from(quotas, worker, route)?;

        let earlier = tally.borrow().unsent;
        let sent = send(Meter::new(Rc::clone(&tally), now));
        // One that fails before `send` returns was refused by the gateway.
        let is_refused = tally.borrow().unsent > earlier;
        give_back(&tally, quotas.map(|own| Some(own?.1)));
        if is_refused {
            return sent;
        }
        rate.into_iter().for_each(|rate| page.windows[usize::from(is_handshake)].count(rate, now));
        sent
    }

    /// Moves the counts into `usage`, and forgets the callers who have none left.
    pub fn report(&mut self, worker: &Worker, route: &Route, now: Instant, usage: &mut Usage) {
        let window = route.policy.rate_limit.map(|own| own.window).unwrap_or_default();
        let of_server = self.counter.as_deref().filter(|_| route.policy.monthly_quota.is_some());
        self.pages.retain(|&(caller, _), page| {
            let of_key = page.quota.as_ref().map(|(_, counter)| &**counter);
            let mut report = |method: Method, tool: &str, tally: &Rc<RefCell<Tally>>| {
                if usage::is_call(method) {
                    give_back(tally, [of_key, of_server]);
                }
                let counted = tally.take();
                let has_news = counted != Tally::default();
                if has_news {
                    let series = Series {
                        month: worker.month(),
                        server: route.name.clone(),
                        caller,
                        method: method.name().unwrap_or_default().into(),
                        tool: tool.into(),
                    };
                    usage.tallies.push((series, counted));
                }
                // A request in flight has a share in it.
                has_news || Rc::strong_count(tally) > 1
            };
            page.tools.retain(|tool, tally| report(Method::CallTool, tool, tally));
            page.methods.retain(|(method, tally)| report(*method, "", tally));
            page.windows.iter_mut().any(|own| own.slide(window, now))
                || !page.tools.is_empty()
                || !page.methods.is_empty()
        });
    }
}

impl Page {
    fn new(worker: &Worker, caller: Caller) -> Self {
        let routes = worker.routes();
        let quota = routes.key(caller).and_then(|key| {
            Some((key.monthly_quota?, worker.quotas.counter(Account::Key(key.id))))
        });
        Self { windows: Default::default(), quota, tools: HashMap::default(), methods: Vec::new() }
    }

    #[inline]
    fn tally(&mut self, method: Method, request: &Message) -> Rc<RefCell<Tally>> {
        if method != Method::CallTool {
            let known = self.methods.iter().find(|(own, _)| *own == method).cloned();
            return known
                .unwrap_or_else(|| self.methods.push_mut((method, Rc::default())).clone())
                .1;
        }
        let name = request.name().unwrap_or_default();
        if let Some(tally) = self.tools.get(&*name) {
            return Rc::clone(tally);
        }
        let fits = self.tools.len() < MAX_TOOLS
            && (1..=MAX_TOOL_NAME_BYTES).contains(&name.len())
            && !name.contains(char::is_control);
        Rc::clone(self.tools.entry(if fits { &name } else { OTHER_TOOLS }.into()).or_default())
    }
}

/// Returns the calls that never reached the server, as when it could not be started.
#[inline]
fn give_back(tally: &RefCell<Tally>, counters: [Option<&Counter>; 2]) {
    for _ in 0..std::mem::take(&mut tally.borrow_mut().unsent) {
        counters.iter().flatten().for_each(|counter| counter.give_back());
    }
}

/// Counts a call against the key's quota and the server's, or against neither.
#[inline]
fn take_from(
    quotas: [Option<(u32, &Counter)>; 2],
    worker: &Worker,
    route: &Route,
) -> Result<(), Refusal> {
    for (index, own) in quotas.iter().enumerate() {
        let Some((quota, counter)) = own else { continue };
        match counter.take(worker.month(), *quota) {
            // A crash must not bring back the calls of a quota that is spent.
            Some(0) => worker.report_usage_soon(),
            Some(_) => {}
            None => {
                quotas[..index].iter().flatten().for_each(|(_, counter)| counter.give_back());
                worker.note_denial(Some(&route.name), Denial::Quota);
                let whose = ["key", "server"][index];
                let wait = worker.month().end().duration_since(SystemTime::now());
                let text = format!("the {whose}'s monthly quota of {quota} calls is spent");
                return Err(Refusal::for_now(text, wait.unwrap_or_default()));
            }
        }
    }
    Ok(())
}
