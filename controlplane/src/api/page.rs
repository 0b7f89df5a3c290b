//! Collections, a page at a time.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::Error;

const DEFAULT_LIMIT: u32 = 100;

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    #[param(minimum = 1, maximum = 1000, default = 100)]
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub after: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// `null` on the last page.
    pub next: Option<String>,
}

impl PageQuery {
    pub const MAX_LIMIT: u32 = 1000;

    pub(crate) fn limit(&self) -> Result<u32, Error> {
        match self.limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=Self::MAX_LIMIT => Ok(limit),
            _ => Err(Error::Invalid(format!("`limit` must be from 1 to {}", Self::MAX_LIMIT))),
        }
    }

    /// `items` has one more than the limit if there is another page.
    pub(crate) fn of<T>(
        &self,
        mut items: Vec<T>,
        cursor: impl FnOnce(&T) -> String,
    ) -> Result<Page<T>, Error> {
        let limit = self.limit()? as usize;
        let next = (items.len() > limit).then(|| cursor(&items[limit - 1]));
        items.truncate(limit);
        Ok(Page { items, next })
    }

    pub(crate) fn bad_cursor() -> Error {
        Error::Invalid("`after` must be the `next` of an earlier page".into())
    }
}
