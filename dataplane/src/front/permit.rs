//! Checks a message against its caller's scopes. What the grammar does not cover is denied.

use serde_json::json;
use toolquay_config::{Key, ListView, Scope};
use toolquay_protocol::list::Listing;
use toolquay_protocol::{Code, Feature, Kind, Message, Method, RpcError};

use super::list_filter::ListFilter;
use crate::routes::Server;

/// A message that its caller may send. Nothing else can be handed to an instance.
pub struct Permitted<'a>(Message<'a>);

impl<'a> Permitted<'a> {
    /// `key` is `None` for a caller whom no scope limits. Also returns what must be done to the
    /// result before the caller sees it.
    pub fn check(
        message: Message<'a>,
        key: Option<&Key>,
        server: &Server,
    ) -> Result<(Self, Option<Box<ListFilter>>), RpcError> {
        let mut filter = None;
        match message.kind() {
            Kind::Request(Method::List(listing)) => {
                filter = check_list(listing, key, server)?.map(Box::new)
            }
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

fn check_use(request: &Message, key: Option<&Key>, server: &Server) -> Result<(), RpcError> {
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

fn check_list(
    listing: Listing,
    key: Option<&Key>,
    server: &Server,
) -> Result<Option<ListFilter>, RpcError> {
    let filter_by_scope = server.route.policy.filter_lists;
    let grant = match key.map(|key| key.grant.list_view(listing.feature(), filter_by_scope)) {
        Some(ListView::Denied) => return Err(missing(&Scope::List(listing.feature()))),
        Some(ListView::Usable) => key.map(|key| &key.grant),
        Some(ListView::Whole) | None => None,
    };
    Ok(ListFilter::new(listing, grant, &server.route))
}

fn missing(scope: &Scope) -> RpcError {
    RpcError::new(Code::Forbidden, format!("the key lacks the scope `{scope}`"))
        .with_data(json!({ "scope": scope }))
}
