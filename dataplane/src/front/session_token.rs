//! Session ids that vouch for themselves, so that any worker can serve any session.
//!
//! A token holds what the client said in `initialize`, under a MAC that also covers the caller and
//! the server. It never authenticates: with another key it is simply unknown.

use std::hash::Hasher;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use siphasher::sip128::{Hasher128, SipHasher24};
use toolquay_config::Caller;
use toolquay_config::ServerName;
use toolquay_protocol::{ClientCapabilities, Hello, Revision};
use toolquay_stdio_adapter::{Client, SessionId};

const FORMAT: u8 = 1;
/// The format, the revision, the capabilities and the session's number.
const CLAIM_BYTES: usize = 3 + 16;
const MAC_BYTES: usize = 16;

pub struct Seal<'a> {
    pub secret: &'a [u8; 16],
    pub server: &'a ServerName,
}

impl Seal<'_> {
    pub fn issue(&self, client: &Client) -> String {
        let Hello { revision, capabilities } = client.hello;
        // A legacy client has no capability past the first byte.
        let mut token = vec![FORMAT, revision.to_byte(), capabilities.0.to_le_bytes()[0]];
        token.extend(client.session.0.to_le_bytes());
        token.extend(self.mac(&token, client.caller));
        URL_SAFE_NO_PAD.encode(token)
    }

    pub fn open(&self, token: &[u8], caller: Caller) -> Option<Client> {
        let mut decoded = [0; 48];
        let size = URL_SAFE_NO_PAD.decode_slice(token, &mut decoded).ok()?;
        let (claim, mac) = decoded[..size].split_first_chunk::<CLAIM_BYTES>()?;
        let [FORMAT, revision, capabilities, session @ ..] = *claim else { return None };
        let hello = Hello {
            revision: Revision::from_byte(revision)?,
            capabilities: ClientCapabilities(capabilities.into()),
        };
        constant_time_eq::constant_time_eq_16(mac.try_into().ok()?, &self.mac(claim, caller))
            .then_some(Client::new(SessionId(u128::from_le_bytes(session)), caller, hello))
    }

    fn mac(&self, claim: &[u8], caller: Caller) -> [u8; MAC_BYTES] {
        let mut mac = SipHasher24::new_with_key(self.secret);
        mac.write(claim);
        mac.write(caller.tag());
        mac.write(self.server.as_str().as_bytes());
        mac.finish128().as_bytes()
    }
}

#[cfg(test)]
mod tests {
    use toolquay_config::KeyId;

    use super::*;

    #[test]
    fn a_token_opens_only_unaltered_for_its_caller_and_server() {
        let (notes, other) = ("notes".parse().unwrap(), "other".parse().unwrap());
        let seal = Seal { secret: &[7; 16], server: &notes };
        let caller = Caller::Key(KeyId(*b"aaaaaaaa"));
        let hello = Hello { revision: Revision::LAST_LEGACY, capabilities: ClientCapabilities(9) };
        let token = seal.issue(&Client::new(SessionId(42), caller, hello)).into_bytes();

        let opened = seal.open(&token, caller).unwrap();
        assert_eq!((opened.session, opened.hello), (SessionId(42), hello));
        assert!(seal.open(&token, Caller::Key(KeyId(*b"aaaaaaab"))).is_none());
        assert!(seal.open(&token, Caller::Anonymous).is_none());
        assert!(Seal { server: &other, ..seal }.open(&token, caller).is_none());
        assert!(Seal { secret: &[8; 16], ..seal }.open(&token, caller).is_none());
        for at in 0..token.len() {
            let mut altered = token.clone();
            altered[at] = if altered[at] == b'A' { b'B' } else { b'A' };
            assert!(seal.open(&altered, caller).is_none());
            assert!(seal.open(&token[..at], caller).is_none());
        }
    }
}
