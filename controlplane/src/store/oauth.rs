//! What the authorization server stores.
