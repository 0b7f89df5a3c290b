//! Conditional writes, as in `If-Match` and `If-None-Match`.

use toolquay_config::Digest;

use crate::Error;

/// Each is a header's value: `*`, or a list of revisions, with or without their quotes.
#[derive(Default, utoipa::IntoParams)]
#[into_params(parameter_in = Header)]
pub struct Condition {
    /// Change nothing unless this is the present revision, as `ETag` gives it.
    #[param(rename = "If-Match", nullable = false)]
    pub if_match: Option<String>,
    /// `*` changes nothing if it exists.
    #[param(rename = "If-None-Match", nullable = false)]
    pub if_none_match: Option<String>,
}

impl Condition {
    /// `current` is `None` for something that does not exist.
    pub(crate) fn check(&self, current: Option<&str>) -> Result<(), Error> {
        let matches = |list: &String| {
            let mut listed = list.split(',').map(|own| own.trim().trim_matches('"'));
            current.is_some_and(|current| listed.any(|own| own == "*" || own == current))
        };
        if self.if_match.as_ref().is_none_or(matches)
            && !self.if_none_match.as_ref().is_some_and(matches)
        {
            return Ok(());
        }
        Err(Error::ConditionFailed(match current {
            Some(current) => {
                format!("nothing was changed, since its revision is now \"{current}\"")
            }
            None => "nothing was changed, since it does not exist".into(),
        }))
    }
}

pub(crate) fn revision_of(digest: Digest) -> String {
    digest.0[..8].iter().map(|byte| format!("{byte:02x}")).collect()
}
