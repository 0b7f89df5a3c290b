//! Everything on a request's path.
//!
//! Each worker is one thread with its own state and no lock. The worker that accepted a request
//! parses, authorizes and renders it (`front`). The server's home worker holds the instance's
//! stream and its calls in flight (`home`). They are often the same, and then nothing is queued.

mod buffers;
mod channel;
pub mod cores;
mod credentials;
mod front;
mod home;
mod http;
mod limits;
mod mail;
mod plane;
mod questions;
mod remote;
mod routes;
mod runtime;
mod worker;

pub use front::Input;
pub use plane::{Options, probe_driver, serve_one_client, start};
pub use runtime::Driver;
