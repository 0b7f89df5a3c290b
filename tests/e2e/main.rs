//! End-to-end tests of the real binary. `scripts/test` installs the clients and servers they run.

#![allow(clippy::unwrap_used, clippy::needless_pass_by_value)]

mod access;
mod adapt;
mod api;
mod bad_input;
mod cache;
mod commands;
mod confinement;
mod conformance;
mod connect;
mod deploy;
mod durability;
mod eras;
mod hostile;
mod isolation;
mod languages;
mod lifecycle;
mod limits;
mod matrix;
mod messages;
mod oauth;
mod official;
mod planes;
mod remote;
mod secrets;
mod sleep;
mod stateless;
mod support;
mod tasks;
mod telemetry;
mod tls;
mod transports;
