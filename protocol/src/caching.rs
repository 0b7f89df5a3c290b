//! What decides whether, and for how long, a result may be used again.

use std::borrow::Cow;
use std::time::Duration;

use crate::envelope::Field;
use crate::{Id, Kind, Message, Method, Splice};

/// All of a request that can affect its result, beside who sent it.
pub struct Subject<'a> {
    /// The URI to read, or the cursor as JSON. Empty for a list's first page.
    pub item: Cow<'a, [u8]>,
    /// A stateless client's capabilities, as JSON.
    pub capabilities: &'a [u8],
}

impl<'a> Subject<'a> {
    /// `None` if the result must not be reused, or could depend on something else.
    pub fn of(request: &'a Message) -> Option<Self> {
        let is_retry = request.raw(Field::State).or(request.raw(Field::Responses)).is_some();
        let item = match request.kind() {
            _ if is_retry || request.has_extras() || request.asks_for_task() => return None,
            Kind::Request(Method::List(_)) => {
                request.present(Field::Cursor).unwrap_or_default().into()
            }
            Kind::Request(Method::ReadResource) => request.uri()?.into_owned().into_bytes().into(),
            _ => return None,
        };
        Some(Self { item, capabilities: request.raw(Field::Capabilities).unwrap_or_default() })
    }
}

/// How long the server says that its result stays fresh.
pub fn hinted_lifetime(reply: &Message) -> Duration {
    let millis = reply.raw(Field::Ttl).and_then(|json| serde_json::from_slice(json).ok());
    Duration::from_millis(millis.unwrap_or_default())
}

/// A stored reply under a new id, with `millis_left` in place of its hint if it has one.
pub fn reuse<'a>(reply: &'a Message, id: &'a Id, millis_left: &'a Id) -> Splice<'a> {
    reply.replacing([Some((Field::Id, id.as_json())), Some((Field::Ttl, millis_left.as_json()))])
}
