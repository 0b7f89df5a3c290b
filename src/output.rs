//! Printing for people and for programs.

use std::fmt::Display;
use std::io::{self, Write};

use serde::Serialize;

/// Unlike `println!`, this lets a gateway outlive its terminal. Returns whether anyone is reading.
pub fn say(text: impl Display) -> bool {
    writeln!(io::stdout(), "{text}").is_ok()
}

/// Standard output is for the result alone.
pub fn progress(line: std::fmt::Arguments) {
    let _ = writeln!(io::stderr(), "{line}");
}

/// Prints `value` as one line of JSON, or what `describe` makes of it.
pub fn show<T: Serialize>(
    json: bool,
    value: &T,
    describe: impl FnOnce(&T) -> String,
) -> anyhow::Result<()> {
    let text = if json { serde_json::to_string(value)? } else { describe(value) };
    match writeln!(io::stdout(), "{text}") {
        // As when piped to `head`.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// Rows with their columns aligned.
pub fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let pad = |(cell, width): (&String, usize)| {
            cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
        };
        let cells: String = row.iter().zip(widths).map(pad).collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// A variant's name in the API, with spaces for underscores.
pub fn label(variant: impl Serialize) -> String {
    serde_json::json!(variant).as_str().unwrap_or_default().replace('_', " ")
}

pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
