//! Checks a message against its caller's scopes. What the grammar does not cover is denied.

use std::borrow::Cow;

use serde_json::json;
use toolquay_config::{ListView, Route, Scope};
use toolquay_protocol::listen::Interests;
use toolquay_protocol::mirror::Param;
use toolquay_protocol::{Code, Era, Feature, Kind, Message, Method, RpcError};
use toolquay_stdio_adapter::Submission;

use super::admission::Admitted;
use crate::credentials::Credential;

/// A message that its caller may send. Nothing else can be handed to an instance.
pub struct Permitted<'a> {
    message: Message<'a>,
    params: Option<Cow<'a, [Param]>>,
}

impl<'a> Permitted<'a> {
    #[inline]
    pub fn check(
        message: Message<'a>,
        params: Option<&'a [Param]>,
        era: Era,
        admitted: &Admitted,
    ) -> Result<Self, RpcError> {
        match message.kind() {
            Kind::Request(method) if method.is_offered_in(era) => {
                let credential = admitted.pass.credential.as_deref();
                check_request(method, &message, credential, &admitted.server.route)?
            }
            Kind::Request(_) => {
                let name = message.method_name();
                let text = format!(
                    "the gateway does not pass on the method `{name:.128}` in this revision"
                );
                return Err(RpcError::new(Code::MethodNotFound, text));
            }
            // These act only on the session's own calls and questions, or are dropped.
            Kind::Result | Kind::Error => {}
            Kind::Notification(method) if method.is_notification() => {}
            Kind::Notification(_) => {
                return Err(RpcError::new(Code::InvalidRequest, "this method needs an `id`"));
            }
        }
        Ok(Self { message, params: params.map(Cow::Borrowed) })
    }

    pub fn submission(&self) -> Submission<'_> {
        Submission { message: &self.message, params: self.params.as_deref() }
    }

    pub fn into_owned(self) -> Permitted<'static> {
        let params = self.params.map(|params| params.into_owned().into());
        Permitted { message: self.message.into_owned(), params }
    }
}

/// `credential` is `None` for a caller whom no scope limits.
fn check_request(
    method: Method,
    request: &Message,
    credential: Option<&Credential>,
    route: &Route,
) -> Result<(), RpcError> {
    let check_use = |feature, target: &str| match credential {
        Some(own) if !own.grant.allows(feature, target) => {
            Err(missing(own, &Scope::UseOne(feature, format!("{target:.2048}"))))
        }
        _ if feature == Feature::Tools && !route.policy.tools.is_on(target) => {
            let text =
                format!("the tool `{target:.128}` is switched off in the gateway's configuration");
            Err(RpcError::invalid_params(text))
        }
        _ => Ok(()),
    };
    // The TypeScript SDK repeats it when it asks after the task.
    if request.asks_for_task() && !matches!(method, Method::CallTool | Method::Task(_)) {
        return Err(RpcError::invalid_params("only `tools/call` can have a `task`"));
    }
    match method {
        Method::Initialize | Method::Discover | Method::Ping | Method::SetLevel => Ok(()),
        // The instance knows whose task it is and of which tool, so it does the checking.
        Method::Task(_) => Ok(()),
        Method::List(listing) => {
            let view = |own: &Credential| {
                own.grant.list_view(listing.feature(), route.policy.filter_lists)
            };
            let denied = credential.filter(|own| view(own) == ListView::Denied);
            denied.map_or(Ok(()), |own| Err(missing(own, &Scope::List(listing.feature()))))
        }
        Method::Listen => Interests::parse(request)?
            .uris
            .iter()
            .try_for_each(|uri| check_use(Feature::Resources, uri)),
        _ => match request.target()? {
            Some((feature, target)) => check_use(feature, &target),
            None => Err(RpcError::new(Code::Forbidden, "no scope covers this method")),
        },
    }
}

fn missing(credential: &Credential, scope: &Scope) -> RpcError {
    let kind = if credential.can_ask_for(scope) { "token" } else { "key" };
    RpcError::new(Code::Forbidden, format!("the {kind} lacks the scope `{scope}`"))
        .with_data(json!({ "scope": scope }))
}
