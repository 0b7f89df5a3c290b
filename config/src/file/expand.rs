//! `${VAR}` and its relatives. An error here is the reason why one entry cannot work.

use std::path::PathBuf;

pub(super) struct Variables<'a> {
    pub environment: &'a dyn Fn(&str) -> Option<String>,
    pub workspace: PathBuf,
}

impl Variables<'_> {
    /// Values are not expanded again, so a secret may contain `${`.
    pub fn expand(&self, text: &str) -> Result<String, String> {
        let mut expanded = String::new();
        let mut rest = text;
        while let Some((before, opened)) = rest.split_once("${")
            && let Some((reference, after)) = opened.split_once('}')
        {
            expanded.push_str(before);
            expanded.push_str(&self.resolve(reference)?);
            rest = after;
        }
        expanded.push_str(rest);
        if expanded.contains('\0') {
            return Err("a value contains a NUL character".into());
        }
        Ok(expanded)
    }

    /// Like [`Self::expand`], and a leading `~` is the operator's home folder.
    pub fn expand_with_home(&self, text: &str) -> Result<String, String> {
        match text.strip_prefix('~') {
            Some(rest) if rest.is_empty() || rest.starts_with('/') => {
                Ok(self.resolve("HOME")? + &self.expand(rest)?)
            }
            _ => self.expand(text),
        }
    }

    pub fn path(&self, text: &str) -> Result<PathBuf, String> {
        Ok(self.workspace.join(self.expand_with_home(text)?))
    }

    fn resolve(&self, reference: &str) -> Result<String, String> {
        let (name, fallback) = match reference.split_once(":-") {
            Some((name, fallback)) => (name, Some(fallback)),
            None => (reference, None),
        };
        let name = match name.split_once(':') {
            Some(("env", name)) => name,
            Some(("input" | "command" | "config" | "caller", _)) => {
                let reference = reference.escape_debug();
                return Err(format!(
                    "`${{{reference}}}` cannot be filled in here; use `${{VAR}}` instead"
                ));
            }
            _ => match name {
                "workspaceFolder" => return Ok(self.workspace.display().to_string()),
                "pathSeparator" | "/" => return Ok("/".into()),
                "userHome" => "HOME",
                name => name,
            },
        };
        let is_variable = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if !is_variable {
            // Such as `${1}` in a shell script.
            return Ok(format!("${{{reference}}}"));
        }
        let value =
            (self.environment)(name).filter(|value| fallback.is_none() || !value.is_empty());
        value
            .or(fallback.map(str::to_owned))
            .ok_or_else(|| format!("the variable {name} is not set"))
    }
}
