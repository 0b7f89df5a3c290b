//! Commands that the gateway runs for itself.

use anyhow::Result;
use toolquay_sandbox::Confinement;
use toolquay_stdio_adapter::shim;

use crate::output::say;

pub fn shim(confinement: &str) -> Result<()> {
    toolquay_sandbox::close_inherited_descriptors()?;
    shim::detach()?;
    if let Some(confinement) = serde_json::from_str::<Option<Confinement>>(confinement)? {
        confinement.enter()?;
    }
    Ok(shim::run()?)
}

/// Prints the loopback address that it got.
pub async fn demo_over_http() -> Result<()> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    say(listener.local_addr()?);
    Ok(toolquay_loadtest::demo::serve_http(listener).await?)
}
