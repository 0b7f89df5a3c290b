//! A query or a form.

use toolquay_config::Grant;
use toolquay_config::web::WebRequest;
use toolquay_oauth::scopes;
use url::form_urlencoded;

use super::reply::Refusal;

const FORM_TYPE: &str = "application/x-www-form-urlencoded";

pub(super) struct Parameters(Vec<(String, String)>);

impl Parameters {
    /// From the body of a POST, and otherwise from the query.
    pub fn of(request: &WebRequest) -> Result<Self, Refusal> {
        let media_type = request.content_type.as_deref().and_then(|text| text.split(';').next());
        let is_form = media_type.is_some_and(|text| text.trim().eq_ignore_ascii_case(FORM_TYPE));
        let text = match request.method.as_str() {
            "POST" if is_form => &request.body,
            "POST" => return Err(Refusal::request(format!("the body must be {FORM_TYPE}"))),
            _ => &request.query,
        };
        // RFC 6749 takes an empty value for none.
        let pairs = form_urlencoded::parse(text.as_bytes()).filter(|(_, value)| !value.is_empty());
        Ok(Self(pairs.map(|(name, value)| (name.into(), value.into())).collect()))
    }

    pub fn optional(&self, name: &str) -> Result<Option<&str>, Refusal> {
        let mut values = self.0.iter().filter(|(own, _)| own == name).map(|(_, value)| value);
        match (values.next(), values.next()) {
            (_, Some(_)) => Err(Refusal::request(format!("`{name}` is given twice"))),
            // A browser would not post a line break back as it was.
            (Some(value), _) if value.contains(char::is_control) => {
                Err(Refusal::request(format!("`{name}` has a control character")))
            }
            (value, None) => Ok(value.map(String::as_str)),
        }
    }

    pub fn required(&self, name: &str) -> Result<&str, Refusal> {
        self.optional(name)?.ok_or_else(|| Refusal::request(format!("`{name}` is missing")))
    }

    /// `None` if it asks for none of ours.
    pub fn scopes(&self) -> Result<Option<Grant>, Refusal> {
        scopes::requested(self.optional("scope")?.unwrap_or_default())
            .map_err(|cause| Refusal::new("invalid_scope", cause))
    }
}
