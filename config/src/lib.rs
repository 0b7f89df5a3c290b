//! What operators declare (servers, keys, scopes, limits), and the messages between the planes.

mod caller;
mod egress;
pub mod file;
mod hosts;
mod issuer;
mod key;
mod limits;
pub mod link;
mod mask;
mod name;
pub mod private_files;
mod proxies;
mod recollection;
mod remote;
mod route;
mod scope;
mod server;
mod snapshot;
mod source;
mod uri;
pub mod usage;
mod vault;
pub mod web;

pub use caller::{Caller, SubjectId};
pub use egress::Egress;
pub use hosts::{HostPolicy, Site, Untrusted};
pub use issuer::TokenIssuer;
pub use key::{Digest, Key, KeyId, Secret, bearer_token, random_bytes};
pub use limits::Limits;
pub use mask::Mask;
pub use name::{InvalidName, ServerName};
pub use proxies::{Forwarding, Proxies};
pub use recollection::{Audience, ListPage, Recollection, Recollections};
pub use remote::Remote;
pub use route::{Access, Route};
pub use scope::{Grant, InvalidScope, ListView, Scope};
pub use server::{
    Allowance, Auth, Environment, Isolation, Policy, Program, RateLimit, Server, Sourced,
    ToolSwitches, Upstream, Walls,
};
pub use snapshot::{Change, Edit, Remembered, Settings, Snapshot};
pub use source::{Recipe, Source};
pub use vault::Vault;
