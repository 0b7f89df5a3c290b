//! A validated JSON-RPC message.

use std::borrow::Cow;

use serde::Deserialize;

use crate::edit::Edit;
use crate::envelope::{Envelope, Field};
use crate::{Code, Feature, Id, Level, Method, Outline, RpcError, Splice, members};

/// What a message is, by JSON-RPC's rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Request(Method),
    Notification(Method),
    Result,
    Error,
}

/// Why some bytes are not a message.
#[derive(Debug, thiserror::Error)]
pub enum Invalid {
    #[error("it is not UTF-8")]
    Encoding,
    #[error("{0}")]
    Json(#[from] serde_json::Error),
    #[error("JSON is nested deeper than the limit of {0}")]
    TooDeep(usize),
    #[error("only revision 2025-03-26 has batches; send one message at a time")]
    Batch,
    #[error("{0}")]
    Rule(&'static str),
}

/// Bytes that are not a message, handed back with the cause.
#[derive(Debug)]
pub struct Rejected<'a> {
    pub bytes: Cow<'a, [u8]>,
    pub cause: Invalid,
    /// Set if the id came before the fault.
    pub id: Option<Id>,
}

impl Invalid {
    pub fn to_error(&self) -> RpcError {
        match self {
            Self::Json(error) if !error.is_data() => {
                RpcError::new(Code::Parse, format!("malformed JSON: {self}"))
            }
            Self::Encoding => RpcError::new(Code::Parse, format!("malformed JSON: {self}")),
            _ => RpcError::new(Code::InvalidRequest, format!("invalid request: {self}")),
        }
    }
}

/// One JSON-RPC message, which every JSON reader routes the same way.
#[derive(Clone, Debug)]
pub struct Message<'a> {
    bytes: Cow<'a, [u8]>,
    envelope: Envelope,
    kind: Kind,
}

impl<'a> Message<'a> {
    /// Validates all of `bytes`. Parsing never recurses into a payload, so `max_depth` is there
    /// to protect whoever reads the message next.
    pub fn parse(bytes: Cow<'a, [u8]>, max_depth: Option<usize>) -> Result<Self, Rejected<'a>> {
        let mut message = Self { bytes, envelope: Envelope::default(), kind: Kind::Error };
        match message.validate(max_depth) {
            Ok(()) => Ok(message),
            Err(cause) => Err(Rejected { id: message.id(), bytes: message.bytes, cause }),
        }
    }

    fn validate(&mut self, max_depth: Option<usize>) -> Result<(), Invalid> {
        let text = simdutf8::basic::from_utf8(&self.bytes).map_err(|_| Invalid::Encoding)?;
        if u32::try_from(text.len()).is_err() {
            return Err(Invalid::Rule("a message must be shorter than 4 GiB"));
        }
        if text.trim_ascii_start().starts_with('[') {
            return Err(Invalid::Batch);
        }
        self.envelope.read(text)?;
        if let Some(limit) = max_depth
            && Outline::is_deeper_than(limit, &self.bytes)
        {
            return Err(Invalid::TooDeep(limit));
        }
        self.kind = self.classify().map_err(Invalid::Rule)?;
        Ok(())
    }

    fn classify(&self) -> Result<Kind, &'static str> {
        if !self.envelope.is_version_2 {
            return Err(r#"`jsonrpc` must be "2.0""#);
        }
        let id = self.raw(Field::Id);
        if !id.is_none_or(Id::is_valid) {
            return Err("`id` must be a string or an integer of at most 256 bytes");
        }
        if !self.present(Field::OfferedToken).is_none_or(Id::is_valid) {
            return Err("`progressToken` must be a string or an integer of at most 256 bytes");
        }
        let Envelope { method, has_result, has_error, .. } = self.envelope;
        match (method, id, has_result, has_error) {
            (Some(method), Some(_), false, false) => Ok(Kind::Request(method)),
            (Some(method), None, false, false) => Ok(Kind::Notification(method)),
            (None, Some(_), true, false) => Ok(Kind::Result),
            (None, Some(_), false, true) => Ok(Kind::Error),
            _ => Err("a message needs `method`, or `id` and one of `result` and `error`"),
        }
    }

    pub fn into_owned(self) -> Message<'static> {
        let Self { bytes, envelope, kind } = self;
        Message { bytes: Cow::Owned(bytes.into_owned()), envelope, kind }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn kind(&self) -> Kind {
        self.kind
    }

    #[inline]
    pub fn id(&self) -> Option<Id> {
        Id::from_json(self.raw(Field::Id)?)
    }

    /// The id, if this is a request and so needs a reply.
    #[inline]
    pub fn request_id(&self) -> Option<Id> {
        self.id().filter(|_| matches!(self.kind, Kind::Request(_)))
    }

    /// The method as its sender named it.
    pub fn method_name(&self) -> Cow<'static, str> {
        #[derive(Deserialize)]
        struct Named {
            method: String,
        }
        let read_again = || serde_json::from_slice(&self.bytes).map(|Named { method }| method);
        let known = self.envelope.method.and_then(Method::name);
        known.map_or_else(|| read_again().unwrap_or_default().into(), Cow::Borrowed)
    }

    /// The `params` of a request or a notification. This reads the message again.
    pub fn params<'s, T: Deserialize<'s>>(&'s self) -> serde_json::Result<T> {
        #[derive(Deserialize)]
        struct Request<T> {
            params: T,
        }
        serde_json::from_slice(&self.bytes).map(|Request { params }| params)
    }

    /// The `result` of a successful reply. This reads the message again.
    pub fn result<'s, T: Deserialize<'s>>(&'s self) -> serde_json::Result<T> {
        #[derive(Deserialize)]
        struct Success<T> {
            result: T,
        }
        serde_json::from_slice(&self.bytes).map(|Success { result }| result)
    }

    /// The `error` of a failed reply. This reads the message again.
    pub fn error<'s, T: Deserialize<'s>>(&'s self) -> serde_json::Result<T> {
        #[derive(Deserialize)]
        struct Failure<T> {
            error: T,
        }
        serde_json::from_slice(&self.bytes).map(|Failure { error }| error)
    }

    pub fn error_text(&self) -> String {
        #[derive(Deserialize)]
        struct Cause {
            message: String,
        }
        self.error().map_or_else(|_| "an error with no message".into(), |Cause { message }| message)
    }

    pub fn is_error(&self, code: Code) -> bool {
        self.error_code() == Some(code as i64)
    }

    /// Whether it is an error about the server's own state, and not about the request's form.
    pub fn is_servers_own_error(&self) -> bool {
        use Code::{InvalidParams, InvalidRequest, MethodNotFound, Parse, UnsupportedRevision};
        let of_form = [Parse, InvalidRequest, MethodNotFound, InvalidParams, UnsupportedRevision];
        self.error_code().is_some_and(|code| of_form.iter().all(|own| *own as i64 != code))
    }

    fn error_code(&self) -> Option<i64> {
        #[derive(Deserialize)]
        struct Cause {
            code: i64,
        }
        (self.kind == Kind::Error).then(|| self.error().ok()).flatten().map(|Cause { code }| code)
    }

    /// The token under which a request asks to hear of its progress.
    pub fn offered_token(&self) -> Option<Id> {
        Id::from_json(self.raw(Field::OfferedToken)?)
    }

    /// The id or progress token that a cancellation or a progress notification is about.
    pub fn subject(&self) -> Option<Id> {
        Id::from_json(self.raw(self.subject_field())?)
    }

    /// That of the tool or prompt.
    pub fn name(&self) -> Option<Cow<'_, str>> {
        self.string(Field::Name)
    }

    pub fn uri(&self) -> Option<Cow<'_, str>> {
        self.string(Field::Uri)
    }

    pub fn level(&self) -> Option<Level> {
        Level::from_name(&self.string(Field::Level)?)
    }

    pub fn asks_for_task(&self) -> bool {
        self.present(Field::Task).is_some()
    }

    pub fn is_tool_error(&self) -> bool {
        self.raw(Field::IsError).is_some_and(|value| value == b"true")
    }

    pub fn task_id(&self) -> Option<Cow<'_, str>> {
        self.string(Field::TaskId)
    }

    /// Whether it names its revision, as every request of the stateless era does.
    pub fn is_stateless(&self) -> bool {
        self.raw(Field::Revision).is_some()
    }

    /// The least severe log message that a stateless request wants to hear.
    pub fn wanted_level(&self) -> Option<Level> {
        Level::from_name(&self.string(Field::LogLevel)?)
    }

    /// The id of the `subscriptions/listen` that a notification belongs to.
    pub fn subscription(&self) -> Option<Id> {
        Id::from_json(self.raw(Field::SubscriptionId)?)
    }

    pub fn request_state(&self) -> Option<Cow<'_, str>> {
        self.string(Field::State)
    }

    /// Some clients write `null` for a member that they do not have, and the TypeScript SDK drops
    /// such a request without a word. This is the message without them, and fit to be edited.
    pub fn tidy(&self) -> Cow<'_, Self> {
        if !self.envelope.is_untidy && self.raw(Field::OfferedToken) != Some(b"null") {
            return Cow::Borrowed(self);
        }
        let levels: [&[_]; 3] = [&["params", "result", "error"], &["_meta"], &["progressToken"]];
        let text = str::from_utf8(&self.bytes).unwrap_or_default();
        let tidied = members::without_nulls(text, &levels)
            .and_then(|text| Message::parse(text.into_bytes().into(), None).ok());
        tidied.map_or(Cow::Borrowed(self), Cow::Owned)
    }

    /// The tool, prompt or resource that a request uses, unescaped.
    pub fn target(&self) -> Result<Option<(Feature, Cow<'_, str>)>, RpcError> {
        let invalid = |text: String| RpcError::new(Code::InvalidParams, text);
        let Kind::Request(method) = self.kind else { return Ok(None) };
        let (feature, field, path) = match method {
            Method::CallTool => (Feature::Tools, Field::Name, "name"),
            Method::GetPrompt => (Feature::Prompts, Field::Name, "name"),
            Method::ReadResource | Method::Subscribe | Method::Unsubscribe => {
                (Feature::Resources, Field::Uri, "uri")
            }
            Method::Complete => match self.string(Field::RefType).as_deref() {
                Some("ref/prompt") => (Feature::Prompts, Field::RefName, "ref.name"),
                Some("ref/resource") => (Feature::Resources, Field::RefUri, "ref.uri"),
                _ => {
                    let text = r#"`params.ref.type` must be "ref/prompt" or "ref/resource""#;
                    return Err(invalid(text.into()));
                }
            },
            _ => return Ok(None),
        };
        // A server written in C would stop reading at a NUL, and URL parsers skip tabs.
        match self.string(field) {
            Some(name) if !name.bytes().any(|byte| byte.is_ascii_control()) => {
                Ok(Some((feature, name)))
            }
            _ => {
                Err(invalid(format!("`params.{path}` must be a string with no control character")))
            }
        }
    }

    pub fn unchanged(&self) -> Splice<'_> {
        Splice::whole(&self.bytes)
    }

    pub fn with_id<'s>(&'s self, id: &'s Id) -> Splice<'s> {
        self.replacing([Some((Field::Id, id.as_json())), None])
    }

    /// Puts `id` in place of both the id and the offered progress token.
    pub fn with_id_and_token<'s>(&'s self, id: &'s Id) -> Splice<'s> {
        let token = self.present(Field::OfferedToken).map(|_| (Field::OfferedToken, id.as_json()));
        self.replacing([Some((Field::Id, id.as_json())), token])
    }

    /// Puts `id` in place of [`Self::subject`].
    pub fn with_subject<'s>(&'s self, id: &'s Id) -> Splice<'s> {
        self.replacing([Some((self.subject_field(), id.as_json())), None])
    }

    #[inline]
    pub(crate) fn replacing<'s>(&'s self, values: [Option<(Field, &'s [u8])>; 2]) -> Splice<'s> {
        let place = |(field, json)| Some((self.envelope.span(field)?, json));
        Splice::replacing(&self.bytes, values.map(|value| value.and_then(place)))
    }

    /// The message must be [tidy](Self::tidy).
    pub(crate) fn edit(&self) -> Edit<'_> {
        Edit::new(&self.bytes, &self.envelope)
    }

    pub(crate) fn has_extras(&self) -> bool {
        self.envelope.has_extras
    }

    fn subject_field(&self) -> Field {
        match self.kind {
            Kind::Notification(Method::Progress) => Field::ReportedToken,
            _ => Field::RequestId,
        }
    }

    pub(crate) fn raw(&self, field: Field) -> Option<&[u8]> {
        self.bytes.get(self.envelope.span(field)?)
    }

    /// Like `raw`, but reads `null` as absent.
    pub(crate) fn present(&self, field: Field) -> Option<&[u8]> {
        self.raw(field).filter(|json| *json != b"null")
    }

    pub(crate) fn string(&self, field: Field) -> Option<Cow<'_, str>> {
        match self.raw(field)? {
            [b'"', plain @ .., b'"'] if !plain.contains(&b'\\') => {
                str::from_utf8(plain).ok().map(Cow::Borrowed)
            }
            escaped => serde_json::from_slice(escaped).ok().map(Cow::Owned),
        }
    }
}
