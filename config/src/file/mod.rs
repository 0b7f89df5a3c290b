//! Reads the `mcpServers` file that people already have for their MCP client.

mod entry;
mod env_file;
mod expand;
mod hosting;
mod issuer;
mod literal;
mod node;
mod vocabulary;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use self::entry::Settings;
use self::expand::Variables;
use self::node::{Fault, Member, Node};
use self::vocabulary::Place;
use crate::{Server, ServerName};

/// Room for tens of thousands of servers.
const MAX_FILE_BYTES: u64 = 16 << 20;

/// A server's keys and values, as in a file.
pub type Entry = serde_json::Map<String, serde_json::Value>;

#[derive(Debug)]
pub struct ConfigFile {
    pub servers: Vec<Server>,
    /// The same, as the API takes them.
    pub entries: Vec<Entry>,
    pub warnings: Vec<Diagnostic>,
}

/// A remark about one line of a file.
#[derive(Debug)]
pub struct Diagnostic {
    pub path: PathBuf,
    pub line: usize,
    pub text: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}: {}", self.path.display(), self.line, self.text)
    }
}

#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0}")]
    Invalid(Diagnostic),
}

/// Reads the file at `path`. `environment` gives the value of a `${VAR}`.
pub fn read(
    path: &Path,
    environment: &dyn Fn(&str) -> Option<String>,
) -> Result<ConfigFile, FileError> {
    let unreadable = |error| FileError::Unreadable(path.to_owned(), error);
    let text = read_text(path).map_err(unreadable)?;
    let workspace = workspace_of(&std::path::absolute(path).map_err(unreadable)?);
    let line_breaks: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let locate = |fault: Fault| Diagnostic {
        path: path.to_owned(),
        line: 1 + line_breaks.partition_point(|at| *at < fault.offset),
        text: fault.text,
    };
    let mut warnings = Vec::new();
    let variables = Variables { environment, workspace, is_literal: false };
    let servers = node::parse(&text)
        .and_then(|root| servers(Node(&root), &variables, &mut warnings))
        .map_err(|fault| FileError::Invalid(locate(fault)))?;
    let (servers, entries) = servers.into_iter().unzip();
    Ok(ConfigFile { servers, entries, warnings: warnings.into_iter().map(locate).collect() })
}

/// Reads one entry that came through the API. Nothing in it is expanded or ignored.
pub fn read_entry(name: &ServerName, entry: &Entry) -> Result<Server, String> {
    read_literal(name, entry).map(|(server, _)| server)
}

/// The same, and an entry that cannot work is an error unless it says that it is disabled.
pub fn read_pushed_entry(name: &ServerName, entry: &Entry) -> Result<Server, String> {
    if entry.contains_key("envFile") {
        return Err("the API reads no `envFile`; give its variables in `env`".into());
    }
    match read_literal(name, entry)? {
        (Server { upstream: Err(cause), .. }, false) => Err(cause),
        (server, _) => Ok(server),
    }
}

/// Says too whether it is switched off.
fn read_literal(name: &ServerName, entry: &Entry) -> Result<(Server, bool), String> {
    let text = serde_json::json!({ name.as_str(): entry }).to_string();
    let variables = Variables { environment: &|_| None, workspace: "/".into(), is_literal: true };
    let read = |root| {
        let (mut settings, mut warnings) = (Settings::default(), Vec::new());
        let entry = Node(&root).members("the entry")?[0];
        settings.read(&entry.members()?, &mut warnings)?;
        let is_switched_off = settings.is_switched_off();
        let (server, _) = settings.into_server(name.clone(), &entry, &variables)?;
        let unknown =
            |fault: Fault| Fault { text: fault.text.replace(" and is ignored", ""), ..fault };
        warnings.pop().map(unknown).map_or(Ok((server, is_switched_off)), Err)
    };
    node::parse(&text).and_then(read).map_err(|fault| fault.text)
}

/// Why `name` cannot name a variable, if it cannot.
pub fn check_variable_name(name: &str) -> Result<(), String> {
    let is_bad = name.is_empty() || name.contains(['=', '\0']);
    if is_bad { Err(format!("{name:?} cannot name a variable")) } else { Ok(()) }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut bytes = Vec::new();
    io::Read::read_to_end(
        &mut io::Read::take(fs::File::open(path)?, MAX_FILE_BYTES + 1),
        &mut bytes,
    )?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!("it is over the limit of {MAX_FILE_BYTES} bytes")));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into_owned()),
        (text, _, true) => {
            let line = 1 + text.lines().take_while(|line| !line.contains('\u{fffd}')).count();
            Err(io::Error::other(format!("line {line} is not UTF-8; save the file as UTF-8")))
        }
    }
}

/// Where relative paths start: the file's folder, or the project above an editor's own folder.
fn workspace_of(file: &Path) -> PathBuf {
    let folder = file.parent().unwrap_or(file);
    let is_editors =
        [".vscode", ".cursor", ".roo", ".gemini"].iter().any(|name| folder.ends_with(name));
    folder.parent().filter(|_| is_editors).unwrap_or(folder).to_owned()
}

fn servers(
    root: Node,
    variables: &Variables,
    warnings: &mut Vec<Fault>,
) -> Result<Vec<(Server, Entry)>, Fault> {
    let mut entries: Option<Vec<Member>> = None;
    let mut defaults = Settings::default();
    let mut switches = ServerSwitches::default();
    let members = root.members("the file")?;
    for member in &members {
        match member.key {
            "mcpServers" | "servers" => entries.get_or_insert_default().extend(member.members()?),
            "defaults" => defaults.read(&member.members()?, warnings)?,
            "excludeTools" => defaults.read(&[*member], warnings)?,
            "disabledMcpServers" | "disabledMcpjsonServers" => {
                switches.off.extend(member.strings()?)
            }
            "mcp" => switches.read_gemini(member, warnings)?,
            "$schema" => {}
            _ => warnings.push(vocabulary::judge_unknown(member, Place::Top)?),
        }
    }
    let entries =
        entries.ok_or_else(|| root.fault("the file has no `mcpServers` or `servers` object"))?;

    let mut spellings = BTreeMap::new();
    let mut servers = Vec::new();
    for entry in entries {
        let name = entry.key.parse::<ServerName>().map_err(|error| entry.fault(error))?;
        if let Some(earlier) = spellings.insert(name.clone(), entry.key) {
            let later = entry.key;
            return Err(entry.fault(format!(
                "{earlier:?} and {later:?} would both be served as `{name}`; rename one"
            )));
        }
        let mut settings = defaults.clone();
        settings.read(&entry.members()?, warnings)?;
        if !switches.is_on(entry.key) {
            settings.switch_off();
        }
        servers.push(settings.into_server(name, &entry, variables)?);
    }
    Ok(servers)
}

/// Lists at the top of the file that switch servers off by name.
#[derive(Default)]
struct ServerSwitches {
    only: Option<Vec<String>>,
    off: Vec<String>,
}

impl ServerSwitches {
    fn read_gemini(&mut self, section: &Member, warnings: &mut Vec<Fault>) -> Result<(), Fault> {
        for member in section.members()? {
            match member.key {
                "allowed" => self.only = Some(member.strings()?),
                "excluded" => self.off.extend(member.strings()?),
                "servers" => return Err(member.fault("move `servers` to the top of the file")),
                _ => warnings.push(vocabulary::ignored(&member)),
            }
        }
        Ok(())
    }

    fn is_on(&self, spelling: &str) -> bool {
        let listed = |names: &[String]| names.iter().any(|name| name == spelling);
        self.only.as_deref().is_none_or(listed) && !listed(&self.off)
    }
}
