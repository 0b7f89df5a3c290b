//! The `NAME=VALUE` lines of an `envFile`.
//!
//! Values are literal. The dotenv crates expand `$` and cannot be told not to, which would
//! silently shorten a password that contains one.

use std::collections::BTreeMap;
use std::path::Path;

pub(super) fn read(path: &Path) -> Result<BTreeMap<String, String>, String> {
    let shown = path.display();
    let text = super::read_text(path).map_err(|error| format!("cannot read {shown}: {error}"))?;
    // The line itself may hold a secret, so it is not quoted.
    parse(&text)
        .map_err(|line| format!("{shown}:{line}: expected NAME=VALUE, with any quote closed"))
}

/// Fails with the number of the first bad line.
fn parse(text: &str) -> Result<BTreeMap<String, String>, usize> {
    let mut variables = BTreeMap::new();
    let mut lines = text.lines().zip(1_usize..);
    while let Some((line, number)) = lines.next() {
        let line = line.trim_start();
        if line.is_empty() || line.starts_with('#') {
            continue;
        }
        let (name, value) = line.split_once('=').ok_or(number)?;
        let name = name.strip_prefix("export ").unwrap_or(name).trim();
        let value = match value.trim_start().split_at_checked(1) {
            Some((quote @ ("\"" | "'"), rest)) => {
                let later = lines.by_ref().map(|(line, _)| line);
                quoted(quote == "\"", std::iter::once(rest).chain(later)).ok_or(number)?
            }
            _ => value.split(" #").next().unwrap_or(value).trim().to_owned(),
        };
        if name.is_empty() || name.contains([' ', '\0']) || value.contains('\0') {
            return Err(number);
        }
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}

/// Reads up to the closing quote, which only a comment may follow.
fn quoted<'a>(double: bool, lines: impl Iterator<Item = &'a str>) -> Option<String> {
    let mut value = String::new();
    for line in lines {
        let mut chars = line.chars();
        while let Some(c) = chars.next() {
            match (c, double) {
                ('"', true) | ('\'', false) => {
                    let rest = chars.as_str().trim_start();
                    return (rest.is_empty() || rest.starts_with('#')).then_some(value);
                }
                ('\\', true) if chars.as_str().starts_with(['n', '"']) => {
                    value.push(if chars.next() == Some('n') { '\n' } else { '"' });
                }
                _ => value.push(c),
            }
        }
        value.push('\n');
    }
    None
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn values_are_literal() {
        let text = "# note\r\nexport A = pa$$ w#rd # why\r\nB='x \\n'\nC=\"1\\n\\\"2\n3\" # note\nD=\nE=é\n";
        let values: Vec<_> = parse(text).unwrap().into_values().collect();
        assert_eq!(values, ["pa$$ w#rd", "x \\n", "1\n\"2\n3", "", "é"]);
    }

    #[test]
    fn a_bad_line_is_named() {
        for text in ["A=1\nB", "A=1\nB=\"open\nC=2", "A=1\n=2", "A=1\nB='x'y"] {
            assert_eq!(parse(text), Err(2), "{text}");
        }
    }
}
