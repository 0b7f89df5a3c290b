//! The last head that a connection had admitted.
//!
//! From call to call a client's head changes only in its length. The same bytes under the same
//! snapshot get the same verdict, so comparing them replaces parsing, hashing the key and opening
//! the session id. Scopes are still checked against each body.

use constant_time_eq::constant_time_eq;
use toolquay_config::Caller;

use super::admission::Admitted;
use super::judge::Request;
use super::verdict::Next;
use crate::http::{Framing, Head, Manner, decimal};
use crate::routes::Routes;
use crate::worker::Worker;

const MAX_HEAD_BYTES: usize = 2048;

pub struct Precedent {
    /// The head on either side of the digits of `Content-Length`.
    before: Box<[u8]>,
    after: Box<[u8]>,
    generation: u64,
    admitted: Admitted,
    pub manner: Manner,
}

impl Precedent {
    /// `head` must have been parsed from `input`.
    pub fn set(
        input: &[u8],
        head: &Head,
        admitted: &Admitted,
        routes: &Routes,
    ) -> Option<Box<Self>> {
        let digits = head
            .headers
            .content_length
            .filter(|_| head.size <= MAX_HEAD_BYTES && !head.expects_continue)?;
        let start = input.element_offset(digits.first()?)?;
        Some(Box::new(Self {
            before: input[..start].into(),
            after: input[start + digits.len()..head.size].into(),
            generation: routes.generation,
            admitted: admitted.clone(),
            manner: head.manner.clone(),
        }))
    }

    /// The request at the front of `input`, if it would be admitted just as this one was.
    pub fn apply(&self, input: &[u8], routes: &Routes, worker: &Worker) -> Option<Request> {
        let limits = &worker.options.limits;
        let (before, rest) = input.split_at_checked(self.before.len())?;
        let (digits, rest) =
            rest.split_at(rest.iter().take(20).take_while(|byte| byte.is_ascii_digit()).count());
        let after = rest.get(..self.after.len())?;
        let size = decimal(digits).filter(|size| *size <= limits.request_bytes)?;
        let head_size = before.len() + digits.len() + after.len();
        // Behind a proxy the last head may be another caller's, and it holds their key.
        let is_same = constant_time_eq(before, &self.before) & constant_time_eq(after, &self.after);
        let Admitted { pass, caller, .. } = &self.admitted;
        let is_in_doubt = pass.credential.as_ref().is_some_and(|own| own.has_expired())
            || matches!(*caller, Caller::Key(id) if worker.lockouts.is_suspected(id));
        (is_same
            && self.generation == routes.generation
            && !is_in_doubt
            && head_size <= limits.header_bytes)
            .then(|| Request {
                head_size,
                framing: Framing::Length(size),
                expects_continue: false,
                next: Some(Next::Server(self.admitted.clone())),
            })
    }
}
