//! Makes a result fit for a client whose revision lacks something in it.

use std::borrow::Cow;

use memchr::memmem;
use serde_json::json;
use serde_json::value::RawValue;

use crate::list::{Listing, Page};
use crate::members::Members;
use crate::{Era, Greeting, Message, Method, Revision};

#[derive(Clone, Copy, Debug)]
pub enum Downgrade {
    /// A legacy client refuses a whole list over one output schema that is not an object's, and
    /// calls a tool as a task only if its definition says that it may.
    Tools { offers_tasks: bool },
    /// Blocks of a type that came after this revision become text.
    Content(Revision),
}

impl Downgrade {
    /// `None` if a result of `method` suits the client as it is.
    #[inline]
    pub fn needed(method: Method, client: Revision, server: &Greeting) -> Option<Self> {
        match method {
            Method::CallTool | Method::GetPrompt if client < Revision::V2025_06_18 => {
                Some(Self::Content(client))
            }
            Method::List(Listing::Tools) if client.era() == Era::Legacy => (server.era()
                == Era::Modern)
                .then_some(Self::Tools { offers_tasks: server.offers_tasks }),
            _ => None,
        }
    }

    /// The new result, unless nothing in it had to change.
    pub fn apply(self, reply: &Message) -> Option<String> {
        match self {
            Self::Tools { offers_tasks } => {
                let page = Page::parse(Listing::Tools, reply).ok()?;
                let tools =
                    page.named_entries().map(|(_, tool, _)| legacy_tool(tool, offers_tasks));
                Some(page.with_entries(&tools.collect::<Vec<_>>()))
            }
            Self::Content(revision) => {
                let mentions = |kind: &[u8]| memmem::find(reply.bytes(), kind).is_some();
                if !mentions(br#""audio""#) && !mentions(br#""resource_link""#) {
                    return None;
                }
                let result: Members = reply.result().ok()?;
                let message = |json| {
                    let mut message = Members::parse(json)?;
                    let block = block_for(revision, message.get("content")?)?;
                    message.replace("content", &block);
                    Some(message.to_string())
                };
                map_array(&result, "content", |block| block_for(revision, block))
                    .or_else(|| map_array(&result, "messages", message))
            }
        }
    }
}

fn legacy_tool(mut tool: Members, offers_tasks: bool) -> String {
    let kind =
        tool.read::<Members>("outputSchema").and_then(|schema| schema.read::<String>("type"));
    if kind.as_deref() != Some("object") {
        tool.remove("outputSchema");
    }
    if offers_tasks && tool.get("execution").is_none() {
        tool.set("execution", r#"{"taskSupport":"optional"}"#);
    }
    tool.to_string()
}

/// `object` with the items of one array replaced, where `change` has a replacement.
fn map_array<'a>(
    object: &Members<'a>,
    key: &str,
    change: impl Fn(&'a str) -> Option<String>,
) -> Option<String> {
    let items = object.read::<Vec<&RawValue>>(key)?.into_iter().map(RawValue::get);
    let items: Vec<_> = items.map(|item| change(item).map_or(item.into(), Cow::Owned)).collect();
    let array = format!("[{}]", items.join(","));
    let mut object = object.clone();
    object.replace(key, &array);
    Some(object.to_string())
}

fn block_for(revision: Revision, json: &str) -> Option<String> {
    let block = Members::parse(json)?;
    let text = match &*block.read::<String>("type")? {
        "resource_link" => format!("A link to a resource: {json}"),
        "audio" if revision < Revision::V2025_03_26 => {
            let kind: String = block.read("mimeType").unwrap_or_default();
            format!("[Audio ({kind}), which MCP {} cannot carry]", revision.name())
        }
        _ => return None,
    };
    Some(json!({ "type": "text", "text": text }).to_string())
}
