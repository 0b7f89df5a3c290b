//! A server's questions in their two forms: requests of their own, and `inputRequests`.

use serde_json::Value;
use serde_json::value::RawValue;

use crate::members::{self, Members};
use crate::{ClientCapabilities, Code, Id, Kind, Message, Method, RpcError, render};

/// A key, and a question or an answer as JSON.
pub type Keyed = (String, String);

/// The `inputRequests` of a result, each with its key.
pub fn requests_in<'a>(reply: &'a Message) -> Vec<(String, &'a str)> {
    let requests = reply.result::<Members>().ok().and_then(|result| result.read("inputRequests"));
    requests.map(|requests: Members| requests.into_iter().collect()).unwrap_or_default()
}

/// The `inputResponses` of a request, each with its key.
pub fn responses_in<'a>(request: &'a Message) -> Result<Vec<(String, &'a str)>, RpcError> {
    let given = request.params::<Members>().ok().and_then(|params| params.get("inputResponses"));
    let responses = Members::parse(given.filter(|json| *json != "null").unwrap_or("{}"));
    let responses: Option<Vec<_>> = responses.map(|responses| responses.into_iter().collect());
    responses
        .filter(|responses| responses.iter().all(|(_, json)| json.starts_with('{')))
        .ok_or_else(|| RpcError::invalid_params("`inputResponses` must be an object of objects"))
}

/// One of `inputRequests` as a request of its own, and what a client needs to answer it.
pub fn to_request(input: &str, id: &Id) -> Option<(Message<'static>, ClientCapabilities)> {
    let input = Members::parse(input)?;
    let mut params: Members = input.read("params").unwrap_or_default();
    let name = format!(r#""{}""#, id.as_number()?);
    if is_url_mode(&params) {
        params.set("elicitationId", &name);
    }
    let request = render::raw(Some(id), &input.read::<String>("method")?, &params.to_string());
    let request = render::parsed(request).ok()?;
    let needs = needs(&request)?;
    Some((request, needs))
}

/// What a client needs to answer `request`. `None` if it is no question.
pub fn needs(request: &Message) -> Option<ClientCapabilities> {
    let Kind::Request(Method::Ask(question)) = request.kind() else { return None };
    let needed = ClientCapabilities::to_answer(question);
    let is_url = request.params().is_ok_and(|params| is_url_mode(&params));
    Some(if is_url { needed.with(ClientCapabilities::URL_ELICITATION) } else { needed })
}

fn is_url_mode(params: &Members) -> bool {
    params.read::<String>("mode").as_deref() == Some("url")
}

/// A request as one of `inputRequests`.
pub fn from_request(request: &Message) -> String {
    embed(&request.method_name(), request.params().unwrap_or_default())
}

fn embed(method: &str, mut params: Members) -> String {
    params.remove("elicitationId");
    params.remove("task");
    format!(r#"{{"method":{},"params":{params}}}"#, Value::from(method))
}

/// The pages that a failed reply wants its user to visit first, as `inputRequests`.
pub fn visits_required(reply: &Message) -> Option<Vec<Keyed>> {
    if !reply.is_error(Code::UrlElicitationRequired) {
        return None;
    }
    let data: Members = reply.error::<Members>().ok()?.read("data")?;
    let visits = data.read::<Vec<Members>>("elicitations")?.into_iter().enumerate();
    let embed = |(index, params)| (format!("visit-{index}"), embed("elicitation/create", params));
    Some(visits.map(embed).collect())
}

pub fn is_accepted(response: &str) -> bool {
    Members::parse(response).and_then(|answer| answer.read::<String>("action")).as_deref()
        == Some("accept")
}

/// The result that asks a stateless client for input.
pub fn required(requests: &[Keyed], state: &str) -> String {
    let (requests, state) = (members::object(requests), Value::from(state));
    format!(
        r#"{{"resultType":"input_required","inputRequests":{requests},"requestState":{state}}}"#
    )
}

/// The members of `params` that bring a stateless server its answers, without their braces.
pub fn retry(responses: &[Keyed], state: Option<&str>) -> String {
    let responses = (!responses.is_empty())
        .then(|| format!(r#""inputResponses":{}"#, members::object(responses)));
    let state = state.map(|state| format!(r#""requestState":{}"#, Value::from(state)));
    responses.into_iter().chain(state).collect::<Vec<_>>().join(",")
}

/// A client's result, as JSON.
pub fn answer_in<'a>(reply: &'a Message) -> Option<&'a str> {
    reply.result::<&RawValue>().ok().map(RawValue::get)
}
