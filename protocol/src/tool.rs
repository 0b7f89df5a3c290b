//! What the gateway must know of a tool's definition to pass on a call to it.

use serde_json::Value;

use crate::Message;
use crate::RpcError;
use crate::list::Page;
use crate::members::Members;
use crate::mirror::{self, Param};

const MAX_MIRRORS: usize = 64;

#[derive(Debug, Default)]
pub struct Traits {
    /// The arguments that travel in headers too.
    mirrors: Vec<Mirror>,
    /// It can only be called as a task.
    pub needs_task: bool,
}

#[derive(Debug)]
struct Mirror {
    header: String,
    path: Vec<String>,
}

/// The tools of a page that need anything special. Most do not.
pub fn traits_in<'a>(page: &'a Page) -> impl Iterator<Item = (String, Traits)> + 'a {
    page.named_entries().filter_map(|(name, tool, _)| {
        let support = tool.read::<Members>("execution").and_then(|how| how.read("taskSupport"));
        let needs_task = support == Some("required");
        let mut mirrors = Vec::new();
        // Building the tree is the dear part.
        if let Some(schema) = tool.get("inputSchema").filter(|json| json.contains("x-mcp-header")) {
            find_mirrors(&serde_json::from_str(schema).unwrap_or_default(), &[], &mut mirrors);
        }
        (needs_task || !mirrors.is_empty()).then_some((name, Traits { mirrors, needs_task }))
    })
}

fn find_mirrors(schema: &Value, path: &[String], found: &mut Vec<Mirror>) {
    for (key, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = [path, std::slice::from_ref(key)].concat();
        find_mirrors(property, &path, found);
        let header = property["x-mcp-header"].as_str().filter(|name| mirror::is_token(name));
        if let Some(header) = header.filter(|_| found.len() < MAX_MIRRORS) {
            found.push(Mirror { header: header.to_owned(), path });
        }
    }
}

impl Traits {
    /// The headers that `call` must carry.
    pub fn params(&self, call: &Message) -> Vec<Param> {
        let param = |(name, value): (&str, Option<Value>)| {
            Some(Param { name: name.to_owned(), value: mirror::encode(&text_of(value?)).into() })
        };
        self.values(call).filter_map(param).collect()
    }

    /// Checks the headers that came with `call`. Those that the tool does not know may say anything.
    pub fn check(&self, call: &Message, given: &[Param]) -> Result<(), RpcError> {
        self.values(call).try_for_each(|(name, value)| {
            let given = given.iter().find(|param| param.name.eq_ignore_ascii_case(name));
            if given.is_none() && value.is_none() {
                return Ok(());
            }
            let agrees = |text: &str| match value {
                Some(Value::Number(number)) => text.parse().ok() == number.as_f64(),
                other => other.is_some_and(|value| text_of(value) == text),
            };
            mirror::check(&format!("Mcp-Param-{name}"), given.map(|param| &*param.value), agrees)
        })
    }

    fn values(&self, call: &Message) -> impl Iterator<Item = (&str, Option<Value>)> {
        let params = (!self.mirrors.is_empty()).then(|| call.params::<Members>().ok()).flatten();
        let arguments: Option<Members> = params.and_then(|params| params.read("arguments"));
        self.mirrors.iter().map(move |Mirror { header, path }| {
            let first = arguments.as_ref().and_then(|arguments| arguments.get(&path[0]));
            let json = first.and_then(|first| {
                path[1..].iter().try_fold(first, |object, key| Members::parse(object)?.get(key))
            });
            let scalar = json.filter(|json| !json.starts_with(['{', '[', 'n']));
            (header.as_str(), scalar.and_then(|json| serde_json::from_str(json).ok()))
        })
    }
}

fn text_of(value: Value) -> String {
    match value {
        Value::String(text) => text,
        // `42.0` is an integer too, and Rust prints it as one.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}
