//! OAuth: the built-in authorization server, and the tokens of an outside issuer.

mod app;
mod consent;
mod documents;
mod issuer;
mod official;
mod scopes;
mod tokens;
