//! `subscriptions/listen`: what a stateless client wants to be told of.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::bridge::subscription_note;
use crate::{Feature, Id, Message, RpcError, render};

/// Room for a thousand long URIs.
const MAX_REQUEST_BYTES: usize = 1 << 20;
const MAX_ITEMS: usize = 1024;

/// Which lists' changes are meant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lists([bool; 3]);

impl Lists {
    pub const ALL: Self = Self([true; 3]);

    pub(crate) fn announced_in(capabilities: &Value) -> Self {
        Self(["tools", "resources", "prompts"].map(|key| capabilities[key]["listChanged"] == true))
    }

    pub fn has(self, feature: Feature) -> bool {
        self.0[feature as usize]
    }

    pub fn and(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] && other.0[index]))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interests {
    pub lists: Lists,
    pub uris: Vec<String>,
    pub tasks: Vec<String>,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    #[serde(skip_serializing_if = "Option::is_none")]
    tools_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resources_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prompts_list_changed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource_subscriptions: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_ids: Option<Vec<String>>,
}

impl Interests {
    /// Reads the request, or its acknowledgement.
    pub fn parse(message: &Message) -> Result<Self, RpcError> {
        #[derive(Deserialize)]
        struct Params {
            notifications: Filter,
        }
        let invalid = |cause: String| {
            RpcError::invalid_params(format!("invalid `subscriptions/listen`: {cause:.200}"))
        };
        if message.is_stateless() && message.bytes().len() > MAX_REQUEST_BYTES {
            return Err(invalid(format!("it is over {MAX_REQUEST_BYTES} bytes")));
        }
        let Params { notifications: filter } =
            message.params().map_err(|error| invalid(error.to_string()))?;
        let [uris, tasks] = [filter.resource_subscriptions, filter.task_ids].map(|items| {
            let mut items = items.unwrap_or_default();
            items.sort_unstable();
            items.dedup();
            items
        });
        if message.is_stateless() && uris.len().max(tasks.len()) > MAX_ITEMS {
            return Err(invalid(format!("it names more than {MAX_ITEMS} URIs or tasks")));
        }
        if uris.iter().any(|uri| uri.bytes().any(|byte| byte.is_ascii_control())) {
            return Err(invalid("a URI has a control character in it".into()));
        }
        let lists =
            [filter.tools_list_changed, filter.resources_list_changed, filter.prompts_list_changed];
        let lists = Lists(lists.map(Option::unwrap_or_default));
        Ok(Self { lists, uris, tasks })
    }

    /// The `params` of the request, and of its acknowledgement.
    pub fn to_params(&self) -> Value {
        let [tools, resources, prompts] = self.lists.0.map(|wanted| wanted.then_some(true));
        let unless_empty = |items: &Vec<String>| (!items.is_empty()).then(|| items.clone());
        let filter = Filter {
            tools_list_changed: tools,
            resources_list_changed: resources,
            prompts_list_changed: prompts,
            resource_subscriptions: unless_empty(&self.uris),
            task_ids: unless_empty(&self.tasks),
        };
        json!({ "notifications": filter })
    }

    /// The first message of the subscription `id`.
    pub fn acknowledgement(&self, id: &Id) -> Vec<u8> {
        let (note, filter) = (subscription_note(id), &self.to_params()["notifications"]);
        let params = format!(r#"{{"_meta":{{{note}}},"notifications":{filter}}}"#);
        render::raw(None, "notifications/subscriptions/acknowledged", &params)
    }
}

/// The last message of the subscription `id`, when the server's side ends it.
pub fn farewell(id: &Id) -> Vec<u8> {
    let note = subscription_note(id);
    render::result(id, &format!(r#"{{"resultType":"complete","_meta":{{{note}}}}}"#))
}
