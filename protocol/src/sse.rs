//! Server-sent event framing.

use crate::Splice;

const OPENING: &[u8] = b"event: message\ndata: ";
const CLOSING: &[u8] = b"\n\n";

/// A comment, which keeps an idle stream open through proxies.
pub const KEEP_ALIVE: &[u8] = b": keep-alive\n\n";

pub fn event_size(message: &Splice) -> usize {
    OPENING.len() + message.size() + CLOSING.len()
}

pub fn write_event(message: &Splice, out: &mut Vec<u8>) {
    out.extend_from_slice(OPENING);
    message.write_to(out);
    out.extend_from_slice(CLOSING);
}
