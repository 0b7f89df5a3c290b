//! Checks a message against its caller's scopes. What the grammar does not cover is denied.

use std::borrow::Cow;
use std::rc::Rc;

use serde_json::json;
use toolquay_config::{Key, ListView, Scope};
use toolquay_protocol::list::{Listing, Page};
use toolquay_protocol::{Code, Feature, Kind, Message, Method, RpcError, Splice, render};

use crate::routes::Server;

/// A message that its caller may send. Nothing else can be handed to an instance.
pub struct Permitted<'a>(Message<'a>);

impl<'a> Permitted<'a> {
    /// `key` is `None` for a caller whom no scope limits. Also returns what must be done to the
    /// result before the caller sees it.
    pub fn check(
        message: Message<'a>,
        key: Option<&Rc<Key>>,
        server: &Rc<Server>,
    ) -> Result<(Self, Option<ListFilter>), RpcError> {
        let mut filter = None;
        match message.kind() {
            Kind::Request(Method::List(listing)) => filter = ListFilter::new(listing, key, server)?,
            Kind::Request(Method::Initialize | Method::Ping | Method::SetLevel) => {}
            Kind::Request(_) => check_use(&message, key, server)?,
            // These act only on the session's own calls and questions, or are dropped.
            Kind::Result | Kind::Error => {}
            Kind::Notification(method) if method.is_notification() => {}
            Kind::Notification(_) => {
                return Err(RpcError::new(Code::InvalidRequest, "this method needs an `id`"));
            }
        }
        Ok((Self(message), filter))
    }

    pub fn message(&self) -> &Message<'a> {
        &self.0
    }

    pub fn into_owned(self) -> Permitted<'static> {
        Permitted(self.0.into_owned())
    }
}

fn check_use(request: &Message, key: Option<&Rc<Key>>, server: &Server) -> Result<(), RpcError> {
    let Some((feature, target)) = request.target()? else {
        let name = request.method_name();
        return Err(RpcError::new(
            Code::MethodNotFound,
            format!("the gateway does not pass on the method `{name:.128}`"),
        ));
    };
    if key.is_some_and(|key| !key.grant.allows(feature, &target)) {
        return Err(missing(&Scope::UseOne(feature, format!("{target:.2048}"))));
    }
    if feature == Feature::Tools && !server.route.policy.tools.is_on(&target) {
        let text =
            format!("the tool `{target:.128}` is switched off in the gateway's configuration");
        return Err(RpcError::new(Code::InvalidParams, text));
    }
    if request.asks_for_task() {
        return Err(RpcError::new(
            Code::InvalidParams,
            "the gateway does not support tasks; leave `params.task` out",
        ));
    }
    Ok(())
}

fn missing(scope: &Scope) -> RpcError {
    RpcError::new(Code::Forbidden, format!("the key lacks the scope `{scope}`"))
        .with_data(json!({ "scope": scope }))
}

/// Takes out of a list what its caller may not see.
pub struct ListFilter {
    listing: Listing,
    /// `None` if the caller's scopes hide nothing.
    key: Option<Rc<Key>>,
    server: Rc<Server>,
}

impl ListFilter {
    fn new(
        listing: Listing,
        key: Option<&Rc<Key>>,
        server: &Rc<Server>,
    ) -> Result<Option<Self>, RpcError> {
        let policy = &server.route.policy;
        let key = match key.map(|key| key.grant.list_view(listing.feature(), policy.filter_lists)) {
            Some(ListView::Denied) => return Err(missing(&Scope::List(listing.feature()))),
            Some(ListView::Usable) => key.cloned(),
            Some(ListView::Whole) | None => None,
        };
        let hides = key.is_some() || (listing == Listing::Tools && !policy.tools.all_on());
        Ok(hides.then(|| Self { listing, key, server: Rc::clone(server) }))
    }

    /// The reply that the caller gets in place of the server's.
    pub fn apply(&self, reply: &Splice) -> Vec<u8> {
        let reply = Message::parse(Cow::Owned(reply.to_vec()), None).ok();
        let id = reply.as_ref().and_then(Message::id);
        match (reply.as_ref().map(|reply| Page::parse(self.listing, reply)), &id) {
            (Some(Ok(page)), Some(id)) => {
                render::result(id, &page.filtered(|name| self.shows(name)))
            }
            // The parser's message could quote an entry that the caller may not see.
            _ => {
                let text = format!("server `{}` sent a malformed list", self.server.route.name);
                render::error(id.as_ref(), &RpcError::new(Code::BadReply, text))
            }
        }
    }

    fn shows(&self, name: &str) -> bool {
        let usable = self.key.as_ref().is_none_or(|key| match self.listing {
            Listing::Templates => key.grant.allows_some_expansion(name),
            listing => key.grant.allows(listing.feature(), name),
        });
        usable && (self.listing != Listing::Tools || self.server.route.policy.tools.is_on(name))
    }
}
