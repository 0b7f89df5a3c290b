//! An outside issuer whose tokens a server takes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenIssuer {
    /// As its tokens spell it in `iss`.
    pub url: String,
}
