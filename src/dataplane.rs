//! `toolquay dataplane`: serves clients for a control plane in another process.

use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};
use toolquay_config::link::Introduction;
use toolquay_config::random_bytes;
use toolquay_controlplane::DataDir;
use toolquay_link::{Destination, Guest, JoinToken, Shelf};
use url::Url;

use crate::cli::Common;
use crate::output::{count, show};
use crate::serving::{self, Serving, StopSignals};

const TOKEN_VARIABLE: &str = "TOOLQUAY_JOIN_TOKEN";

#[derive(clap::Args)]
#[group(id = "dataplane")]
pub struct Args {
    /// The control plane's admin URL. One on another machine needs TOOLQUAY_JOIN_TOKEN
    #[arg(long, value_name = "ADMIN_URL", value_parser = host_and_port)]
    controlplane: String,
    #[command(flatten)]
    workers: serving::Workers,
    #[command(flatten)]
    serving: serving::Args,
}

fn host_and_port(text: &str) -> Result<String> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let parts = url.as_ref().and_then(|url| url.host_str().zip(url.port_or_known_default()));
    let (host, port) = parts.context("expected a URL, such as http://127.0.0.1:8788")?;
    Ok(format!("{host}:{port}"))
}

pub async fn run(args: Args, common: &Common) -> Result<()> {
    // It has no file to read again, and a signal meant for `up` should not end it.
    let (mut stop, _hang_ups) = (StopSignals::listen()?, signal(SignalKind::hangup())?);
    let data = common.data_dir()?;
    let (destination, token) = find_control_plane(&data, args.controlplane)?;
    let shelf = Shelf::claim(&data, &token)
        .with_context(|| format!("cannot use the data folder {}", data.display()))?;
    let Serving { link, url, workers, driver, drain_limit, traces: _traces, .. } =
        args.serving.start_data_plane(args.workers.count()?)?;
    let introduction = Introduction {
        id: shelf.id.clone(),
        run: u64::from_ne_bytes(random_bytes()).max(1),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        url,
        workers: workers.get(),
        driver: driver.to_string(),
    };
    let guest = Guest::new((destination, token), introduction.clone(), shelf, link);
    let life = async {
        tokio::select! {
            () = guest.serving() => {}
            () = stop.next() => return Ok(()),
        }
        let Introduction { id, url, workers, driver, .. } = &introduction;
        let welcome = json!({ "id": id, "url": url, "workers": workers, "driver": driver });
        show(common.json, &welcome, |_| {
            format!("Data plane {id} at {url} ({} on {driver})", count(*workers, "worker"))
        })?;
        stop.next().await;
        let drain = async {
            guest.drain(drain_limit).await;
            anyhow::Ok(())
        };
        stop.shut_down(drain_limit, drain).await
    };
    tokio::select! {
        refusal = guest.run() => bail!("cannot join the control plane: {refusal}"),
        ended = life => ended,
    }
}

/// Through the data folder if that is the control plane's, since descriptors can then be passed.
fn find_control_plane(data: &Path, address: String) -> Result<(Destination, JoinToken)> {
    let given = std::env::var(TOKEN_VARIABLE).ok().map(|text| text.parse::<JoinToken>());
    let given = given.transpose().map_err(|cause| anyhow!("{TOKEN_VARIABLE}: {cause}"))?;
    match (given, DataDir::find_join_token(data)) {
        (Some(given), found) if found.as_ref() != Some(&given) => {
            Ok((Destination::Address(address), given))
        }
        (_, Some(token)) => {
            Ok((Destination::Folder(data.to_owned(), DataDir::find_join_token), token))
        }
        (_, None) => bail!(
            "no control plane has used the data folder {}; start one there first, or set {TOKEN_VARIABLE} to what `toolquay join-token` prints",
            data.display()
        ),
    }
}
