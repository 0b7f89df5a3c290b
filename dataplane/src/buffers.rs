//! Keeps the work on large messages off the worker.

use std::borrow::Cow;

use toolquay_protocol::{Message, Rejected};

use crate::runtime;

/// A connection may hold this much without counting, so small calls work whatever large ones do.
pub const SMALL_BYTES: usize = 64 << 10;
/// Validating this much takes a few hundred microseconds at worst.
pub const LARGE_BYTES: usize = 256 << 10;

/// Does work that grows with `bytes`, on a helper thread if they are many.
pub async fn process<T: Send + 'static>(
    bytes: Vec<u8>,
    work: impl FnOnce(Vec<u8>) -> T + Send + 'static,
) -> T {
    if bytes.len() < LARGE_BYTES {
        work(bytes)
    } else {
        runtime::offload(move || work(bytes)).await
    }
}

pub async fn parse_owned(bytes: Vec<u8>) -> Result<Message<'static>, Rejected<'static>> {
    process(bytes, |bytes| Message::parse(Cow::Owned(bytes), None)).await
}
