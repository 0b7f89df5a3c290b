//! MCP as pure functions: no I/O and no clock.
//!
//! A [`Message`] is validated once. After that its routing fields are borrowed and the rest
//! travels as bytes in a [`Splice`], so unknown fields, key order and big numbers survive.

mod envelope;
mod error;
mod handshake;
mod id;
pub mod list;
mod members;
mod message;
mod method;
mod outline;
pub mod render;
mod splice;
pub mod sse;

pub use error::{Code, RpcError};
pub use handshake::{ClientCapabilities, Greeting, Hello, Revision, initialize_params};
pub use id::Id;
pub use message::{Invalid, Kind, Message, Rejected};
pub use method::{Feature, Level, Method, Question};
pub use outline::Outline;
pub use splice::Splice;
