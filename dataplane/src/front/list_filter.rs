//! Takes out of a list what its caller may not see.

use std::borrow::Cow;

use toolquay_config::{Grant, Route, ServerName, ToolSwitches};
use toolquay_protocol::list::{Listing, Page};
use toolquay_protocol::{Code, Message, RpcError, render};

/// It owns all that it needs, so that a long list can be filtered on a helper thread.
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

    /// The reply that the caller gets in place of the server's.
    pub fn apply(&self, reply: &[u8]) -> Vec<u8> {
        let reply = Message::parse(Cow::Borrowed(reply), None).ok();
        let id = reply.as_ref().and_then(Message::id);
        match (reply.as_ref().map(|reply| Page::parse(self.listing, reply)), &id) {
            (Some(Ok(page)), Some(id)) => {
                render::result(id, &page.filtered(|name| self.shows(name)))
            }
            // The parser's message could quote an entry that the caller may not see.
            _ => {
                let text = format!("server `{}` sent a malformed list", self.server);
                render::error(id.as_ref(), &RpcError::new(Code::BadReply, text))
            }
        }
    }

    fn shows(&self, name: &str) -> bool {
        let usable = self.grant.as_ref().is_none_or(|grant| match self.listing {
            Listing::Templates => grant.allows_some_expansion(name),
            listing => grant.allows(listing.feature(), name),
        });
        usable && (self.listing != Listing::Tools || self.tools.is_on(name))
    }
}
