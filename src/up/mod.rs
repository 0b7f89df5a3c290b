//! `toolquay up` and `toolquay controlplane`, which differ in whether their data plane has clients.

mod run;
mod welcome;

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use toolquay_config::Egress;
use toolquay_controlplane::oauth;

use crate::cli::Common;
use crate::serving::{self, Serving};

#[derive(clap::Args)]
#[group(id = "up")]
pub struct Args {
    #[command(flatten)]
    control: ControlArgs,
    #[command(flatten)]
    workers: serving::Workers,
    #[command(flatten)]
    serving: serving::Args,
}

#[derive(clap::Args)]
pub struct ControlPlaneArgs {
    #[command(flatten)]
    control: ControlArgs,
    #[command(flatten)]
    names: serving::Names,
    #[command(flatten)]
    tls: crate::tls::Args,
}

#[derive(clap::Args)]
struct ControlArgs {
    /// An `mcpServers` file, as MCP clients use; read again on SIGHUP
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where commands, scripts and data planes connect
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8788", value_parser = serving::socket_address)]
    admin_listen: SocketAddr,
    /// Where clients reach the gateway, such as https://mcp.example.com [default: as they say]
    #[arg(long, value_name = "URL", value_parser = serving::web_origin)]
    public_url: Option<String>,
    /// How long an OAuth access token lasts
    #[arg(long, help_heading = "OAuth", value_name = "N", default_value_t = oauth::Options::default().token_lifetime.as_secs(), value_parser = clap::value_parser!(u64).range(1..=86_400))]
    token_seconds: u64,
    /// A private address range that OAuth clients' metadata documents may be fetched from; repeatable
    #[arg(long = "allow-client-documents", help_heading = "OAuth", value_name = "RANGE")]
    document_ranges: Vec<String>,
    /// The most server processes that run at once; the one idle longest makes room
    #[arg(long, help_heading = "Limits", value_name = "N", default_value = "256")]
    max_instances: NonZeroUsize,
}

impl ControlArgs {
    fn oauth(&self) -> Result<oauth::Options> {
        let ranges = Egress::parse(&[&["public".into()][..], &self.document_ranges].concat());
        Ok(oauth::Options {
            token_lifetime: Duration::from_secs(self.token_seconds),
            document_ranges: ranges
                .map_err(|cause| anyhow!("--allow-client-documents: {cause}"))?,
        })
    }
}

pub async fn both_planes(args: Args, common: &Common) -> Result<()> {
    let start = || args.serving.start_data_plane(args.workers.count()?);
    run::run(&args.control, start, common).await
}

pub async fn control_plane(args: ControlPlaneArgs, common: &Common) -> Result<()> {
    run::run(&args.control, || Serving::for_trials(&args.names, &args.tls), common).await
}
