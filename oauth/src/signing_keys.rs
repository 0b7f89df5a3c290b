//! An issuer's public keys (RFC 7517).

use jsonwebtoken::jwk::{AlgorithmParameters, EllipticCurve, Jwk, KeyOperations, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;
use serde_json::Value;

/// A token that names no key is tried against each.
const MAX_KEYS: usize = 64;

/// 2,048 bits in base64. Shorter keys never verify.
const MIN_MODULUS_CHARS: usize = 342;

/// The default has no key.
#[derive(Clone, Debug, Default)]
pub struct SigningKeys(pub(crate) Vec<SigningKey>);

#[derive(Clone, Debug)]
pub(crate) struct SigningKey {
    pub id: Option<String>,
    /// The key decides these, and a token only chooses among them.
    pub algorithms: Vec<Algorithm>,
    pub public: DecodingKey,
}

impl SigningKeys {
    /// Skips the keys that it cannot use, and fails if that leaves none.
    pub fn parse(json: &str) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Set {
            keys: Vec<Value>,
        }
        let set: Set =
            serde_json::from_str(json).map_err(|error| format!("it is not a key set: {error}"))?;
        let keys: Vec<_> = set.keys.into_iter().filter_map(usable).take(MAX_KEYS).collect();
        if keys.is_empty() {
            return Err("it has no RSA, P-256, P-384 or Ed25519 key for signatures".into());
        }
        Ok(Self(keys))
    }
}

fn usable(json: Value) -> Option<SigningKey> {
    let jwk: Jwk = serde_json::from_value(json).ok()?;
    let possible = match &jwk.algorithm {
        AlgorithmParameters::RSA(key) if key.n.len() >= MIN_MODULUS_CHARS => {
            AlgorithmFamily::Rsa.algorithms()
        }
        AlgorithmParameters::EllipticCurve(key) => match key.curve {
            EllipticCurve::P256 => &[Algorithm::ES256],
            EllipticCurve::P384 => &[Algorithm::ES384],
            _ => return None,
        },
        AlgorithmParameters::OctetKeyPair(key) if key.curve == EllipticCurve::Ed25519 => {
            &[Algorithm::EdDSA]
        }
        _ => return None,
    };
    let public = DecodingKey::from_jwk(&jwk).ok()?;
    let about = jwk.common;
    let mut algorithms = possible.to_vec();
    algorithms.retain(|own| about.key_algorithm.is_none_or(|stated| stated == (*own).into()));
    let verifies = about.public_key_use.is_none_or(|purpose| purpose == PublicKeyUse::Signature)
        && about.key_operations.is_none_or(|all| all.contains(&KeyOperations::Verify));
    (verifies && !algorithms.is_empty()).then_some(SigningKey {
        id: about.key_id,
        algorithms,
        public,
    })
}
