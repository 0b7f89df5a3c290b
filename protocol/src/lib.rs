//! MCP as pure functions: no I/O and no clock.
//!
//! A [`Message`] is validated once. After that its routing fields are borrowed and the rest
//! travels as bytes, so unknown fields, key order and big numbers survive, across eras too.

pub mod batch;
pub mod bridge;
pub mod caching;
mod capabilities;
mod edit;
mod envelope;
mod error;
mod greeting;
mod hello;
mod id;
pub mod input;
pub mod list;
pub mod listen;
mod members;
mod message;
mod meta;
mod method;
pub mod mirror;
pub mod older;
mod outline;
pub mod render;
mod revision;
mod splice;
pub mod sse;
pub mod task;
pub mod tool;
pub mod trace;

pub use capabilities::ClientCapabilities;
pub use error::{Code, RpcError};
pub use greeting::Greeting;
pub use hello::{Hello, initialize_params, stateless_meta};
pub use id::Id;
pub use message::{Invalid, Kind, Message, Rejected};
pub use method::{Feature, Level, Method, Question, TaskMethod};
pub use outline::Outline;
pub use revision::{Era, Revision};
pub use splice::Splice;
