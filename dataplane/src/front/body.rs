//! What a client posts: one message, or a batch of them.

use std::borrow::Cow;

use toolquay_protocol::{Id, Invalid, Message, Rejected, RpcError, batch};

/// A message, or why it is none, with its id if that could be read.
pub type Parsed<'a> = Result<Message<'a>, (Option<Id>, RpcError)>;

#[expect(clippy::large_enum_variant, reason = "a box would cost every call an allocation")]
pub enum Body<'a> {
    One(Parsed<'a>),
    Batch(Vec<Parsed<'static>>),
}

impl<'a> Body<'a> {
    #[inline]
    pub fn parse(bytes: Cow<'a, [u8]>, max_depth: usize) -> Self {
        match Message::parse(bytes, Some(max_depth)) {
            Err(Rejected { bytes, cause: Invalid::Batch, .. }) => Self::split(&bytes, max_depth),
            parsed => Self::One(parsed.map_err(explain)),
        }
    }

    fn split(bytes: &[u8], max_depth: usize) -> Self {
        let parse = |span| Message::parse(Vec::from(&bytes[span]).into(), Some(max_depth));
        match batch::split(bytes) {
            Ok(spans) => {
                Self::Batch(spans.into_iter().map(|span| parse(span).map_err(explain)).collect())
            }
            Err(cause) => Self::One(Err((None, cause.to_error()))),
        }
    }
}

fn explain(Rejected { id, cause, .. }: Rejected) -> (Option<Id>, RpcError) {
    (id, cause.to_error())
}
