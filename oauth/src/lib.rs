//! Access tokens, and what a resource server says about them. No I/O, no clock.

mod jwt;
mod resource;
pub mod scopes;
mod seal;
mod signing_keys;
mod token;

pub use jwt::{Fault, Verified, verify};
pub use resource::Resource;
pub use seal::Seal;
pub use signing_keys::SigningKeys;
pub use token::{AccessToken, Bearer};

/// Where the gateway speaks OAuth. Clients of 2025-03-26 assume these very paths.
pub mod paths {
    /// A resource's own path follows it.
    pub const RESOURCE_METADATA: &str = "/.well-known/oauth-protected-resource";
    pub const METADATA: &str = "/.well-known/oauth-authorization-server";
    pub const AUTHORIZE: &str = "/authorize";
    pub const TOKEN: &str = "/token";
    pub const REGISTER: &str = "/register";
    pub const REVOKE: &str = "/revoke";

    /// Those that a data plane passes to the control plane.
    pub const FORWARDED: [&str; 5] = [METADATA, AUTHORIZE, TOKEN, REGISTER, REVOKE];
}

/// `text` less what OAuth forbids in an `error_description`, so it can go between quotes.
pub fn quotable(text: &str) -> String {
    text.replace(|c| !is_quotable(c), "?")
}

fn is_quotable(c: char) -> bool {
    matches!(c, ' '..='~') && c != '"' && c != '\\'
}
