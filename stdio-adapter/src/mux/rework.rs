//! Changes to a result that take a second reading of it.

use toolquay_config::{Grant, Route, ServerName, ToolSwitches};
use toolquay_protocol::list::{Listing, Page};
use toolquay_protocol::older::Downgrade;
use toolquay_protocol::{Code, Kind, Message, Method, RpcError, render};

use super::calls::Call;
use super::{Multiplexer, Outputs};

/// It owns all that it needs, so that a long result can be reworked on another thread.
pub struct Rework {
    filter: Option<Box<ListFilter>>,
    downgrade: Option<Downgrade>,
}

impl Rework {
    /// The reply that takes the place of the server's, unless that needs no change.
    pub fn apply(&self, reply: &Message) -> Option<Message<'static>> {
        let id = reply.id()?;
        let filtered = self.filter.as_ref().map(|filter| match filter.apply(reply) {
            Ok(result) => render::result(&id, &result),
            Err(error) => render::error(Some(&id), &error),
        });
        // A list that cannot be filtered must not pass as it is.
        let unreadable = |error| render::parsed(render::error(Some(&id), &error));
        let filtered = filtered.and_then(|reply| render::parsed(reply).or_else(unreadable).ok());
        let downgraded =
            self.downgrade.and_then(|own| own.apply(filtered.as_ref().unwrap_or(reply)));
        downgraded.and_then(|result| render::parsed(render::result(&id, &result)).ok()).or(filtered)
    }
}

/// Takes out of a list what its caller may not see.
pub struct ListFilter {
    listing: Listing,
    /// `None` if the caller's scopes hide nothing.
    grant: Option<Grant>,
    tools: ToolSwitches,
    server: ServerName,
}

impl ListFilter {
    /// `None` if there is nothing to hide.
    pub fn new(listing: Listing, grant: Option<&Grant>, route: &Route) -> Option<Self> {
        let tools = &route.policy.tools;
        let hides = grant.is_some() || (listing == Listing::Tools && !tools.all_on());
        hides.then(|| Self {
            listing,
            grant: grant.cloned(),
            tools: tools.clone(),
            server: route.name.clone(),
        })
    }

    fn apply(&self, reply: &Message) -> Result<String, RpcError> {
        // The parser's message could quote an entry that the caller may not see.
        let malformed = |_| {
            RpcError::new(Code::BadReply, format!("server `{}` sent a malformed list", self.server))
        };
        Ok(Page::parse(self.listing, reply).map_err(malformed)?.filtered(|name| self.shows(name)))
    }

    fn shows(&self, name: &str) -> bool {
        let usable = self.grant.as_ref().is_none_or(|grant| match self.listing {
            Listing::Templates => grant.allows_some_expansion(name),
            listing => grant.allows(listing.feature(), name),
        });
        usable && (self.listing != Listing::Tools || self.tools.is_on(name))
    }
}

impl<A: Copy + PartialEq> Multiplexer<A> {
    /// What a long reply needs. Apply it elsewhere, then hand the outcome to `server_sent`.
    pub fn take_rework(&mut self, reply: &Message, out: &impl Outputs<A>) -> Option<Rework> {
        let number = reply.id()?.as_number()?;
        let call = self.calls.get(&number).filter(|call| call.pursued_task().is_none())?;
        let rework = self.rework(call, reply, out)?;
        let mut call = self.take_sent(number)?;
        self.note_list(number, &call, reply);
        call.story_mut().is_reworked = true;
        self.calls.insert(number, call);
        Some(rework)
    }

    #[inline]
    pub(super) fn rework(
        &self,
        call: &Call<A>,
        reply: &Message,
        out: &impl Outputs<A>,
    ) -> Option<Rework> {
        if reply.kind() != Kind::Result || call.story().is_some_and(|story| story.is_reworked) {
            return None;
        }
        let filter = match call.method {
            Method::List(listing) => out.list_filter(&call.client, listing).map(Box::new),
            _ => None,
        };
        let revision = call.client.hello.revision;
        let downgrade = self
            .known_greeting()
            .and_then(|server| Downgrade::needed(call.method, revision, server));
        (filter.is_some() || downgrade.is_some()).then_some(Rework { filter, downgrade })
    }
}
