//! The head of a remote server's response.

use super::{decimal, lists};

const MAX_HEADERS: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extent {
    Length(usize),
    Chunked,
    UntilClose,
}

#[derive(Debug)]
pub struct ReplyHead {
    /// How many bytes it took up.
    pub size: usize,
    pub status: u16,
    pub extent: Extent,
    pub keep_alive: bool,
    pub is_event_stream: bool,
    /// The media type, if it is neither JSON nor a stream of events.
    pub other_type: Option<String>,
    pub session: Option<String>,
    pub location: Option<String>,
}

impl ReplyHead {
    /// `None` if more bytes are needed. An error completes "server NAME ...".
    pub fn parse(bytes: &[u8], wants_session: bool) -> Result<Option<Self>, String> {
        let mut slots = [std::mem::MaybeUninit::uninit(); MAX_HEADERS];
        let mut response = httparse::Response::new(&mut []);
        let parsed = httparse::ParserConfig::default().parse_response_with_uninit_headers(
            &mut response,
            bytes,
            &mut slots,
        );
        let httparse::Status::Complete(size) =
            parsed.map_err(|error| format!("did not answer in HTTP/1.1: {error}"))?
        else {
            return Ok(None);
        };
        let status = response.code.unwrap_or_default();
        let mut head = Self {
            size,
            status,
            extent: Extent::UntilClose,
            keep_alive: response.version == Some(1),
            is_event_stream: false,
            other_type: None,
            session: None,
            location: None,
        };
        for header in response.headers.iter() {
            head.note(header.name, header.value, wants_session)?;
        }
        if matches!(status, 100..200 | 204 | 304) {
            head.extent = Extent::Length(0);
        }
        head.keep_alive &= head.extent != Extent::UntilClose;
        Ok(Some(head))
    }

    fn note(&mut self, name: &str, value: &[u8], wants_session: bool) -> Result<(), String> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        let text = || String::from_utf8_lossy(value).into_owned();
        let extent = match name.len() {
            14 if is("content-length") => decimal(value).map(Extent::Length),
            17 if is("transfer-encoding") => {
                value.eq_ignore_ascii_case(b"chunked").then_some(Extent::Chunked)
            }
            16 if is("content-encoding") && !value.eq_ignore_ascii_case(b"identity") => {
                return Err("sent a compressed response, though none was asked for".into());
            }
            12 if is("content-type") => {
                self.is_event_stream = lists(value, &["text/event-stream"]);
                let is_known = self.is_event_stream || lists(value, &["application/json"]);
                self.other_type = (!is_known).then(text);
                return Ok(());
            }
            _ => {
                self.keep_alive &= !(is("connection") && lists(value, &["close"]));
                if wants_session && is("mcp-session-id") {
                    self.session = Some(text());
                } else if is("location") {
                    self.location = Some(text());
                }
                return Ok(());
            }
        };
        // The connection serves other callers next, so its framing must be beyond doubt.
        let extent = extent.filter(|own| self.extent == Extent::UntilClose || self.extent == *own);
        self.extent = extent.ok_or("sent a response whose length is ambiguous")?;
        Ok(())
    }
}
