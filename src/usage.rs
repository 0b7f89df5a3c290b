//! `toolquay usage`.

use anyhow::Result;
use toolquay_config::ServerName;
use toolquay_config::usage::Month;
use toolquay_controlplane::api::UsageRow;
use toolquay_controlplane::printable;

use crate::admin::Admin;
use crate::cli::Common;
use crate::output::{show, table};

#[derive(clap::Args)]
#[group(id = "usage")]
pub struct Args {
    /// Such as 2027-01 [default: this month, in UTC]
    #[arg(long)]
    month: Option<Month>,
    /// Only calls to this server
    #[arg(long, value_name = "NAME")]
    server: Option<ServerName>,
    /// Only calls with a key of this name
    #[arg(long, value_name = "NAME")]
    key: Option<String>,
}

pub fn run(args: Args, common: &Common) -> Result<()> {
    let filters = [
        ("month", args.month.map(|own| own.to_string())),
        ("server", args.server.map(|own| own.to_string())),
        ("key", args.key),
    ];
    let filters: Vec<_> =
        filters.into_iter().filter_map(|(name, own)| Some((name, own?))).collect();
    let rows: Vec<UsageRow> = Admin::find(common)?.all("usage", &filters)?;
    show(common.json, &rows, |rows| {
        let heading = ["SERVER", "CALLER", "TOOL", "CALLS", "ERRORS", "MEAN"].map(String::from);
        table([heading].into_iter().chain(rows.iter().map(describe)))
    })
}

fn describe(row: &UsageRow) -> [String; 6] {
    [
        row.server.to_string(),
        printable(row.key.as_ref().or(row.subject.as_ref()).unwrap_or(&row.caller)),
        row.tool.as_deref().map_or_else(|| format!("({})", row.method), printable),
        row.calls.to_string(),
        row.errors.to_string(),
        format!("{:.1} ms", 1000.0 * row.seconds / row.calls.max(1) as f64),
    ]
}
