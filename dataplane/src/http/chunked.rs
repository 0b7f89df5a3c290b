//! Decodes a chunked body as it arrives.

use super::Refusal;

/// The most that a body may spend on chunk extensions and trailers, which are thrown away.
const MAX_EXTRA_BYTES: usize = 4096;
/// A chunk size has at most this many digits.
const MAX_SIZE_BYTES: usize = 16;

#[derive(Clone, Copy)]
enum Expecting {
    Size,
    Data(usize),
    EndOfData,
    Trailer,
    Nothing,
}

pub struct Chunked {
    expecting: Expecting,
    limit: usize,
    extra_left: usize,
}

impl Chunked {
    pub fn new(limit: usize) -> Self {
        Self { expecting: Expecting::Size, limit, extra_left: MAX_EXTRA_BYTES }
    }

    pub fn is_done(&self) -> bool {
        matches!(self.expecting, Expecting::Nothing)
    }

    /// Moves what it can from `input` to `body`, and says how much of `input` it used.
    pub fn feed(&mut self, input: &[u8], body: &mut Vec<u8>) -> Result<usize, Refusal> {
        let mut rest = input;
        while !self.is_done() && !rest.is_empty() {
            if let Expecting::Data(left) = self.expecting {
                let data;
                (data, rest) = rest.split_at(left.min(rest.len()));
                body.extend_from_slice(data);
                self.expecting = if data.len() == left {
                    Expecting::EndOfData
                } else {
                    Expecting::Data(left - data.len())
                };
                continue;
            }
            let Some(end) = memchr::memchr(b'\n', rest) else {
                if rest.len() > MAX_SIZE_BYTES + MAX_EXTRA_BYTES {
                    return Err(malformed("a line is too long"));
                }
                break;
            };
            let line = rest[..end].strip_suffix(b"\r").filter(|line| !line.contains(&b'\r'));
            self.expecting = self.after_line(
                line.ok_or_else(|| malformed("a line must end in CRLF"))?,
                body.len(),
            )?;
            rest = &rest[end + 1..];
        }
        Ok(input.len() - rest.len())
    }

    fn after_line(&mut self, line: &[u8], received: usize) -> Result<Expecting, Refusal> {
        let (next, extra) = match (self.expecting, line) {
            (Expecting::Size, _) => {
                let (digits, extra) =
                    line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
                let is_plain =
                    digits.len() <= MAX_SIZE_BYTES && matches!(extra.first(), None | Some(b';'));
                let digits = str::from_utf8(digits).ok().filter(|_| is_plain);
                match digits.and_then(|digits| usize::from_str_radix(digits, 16).ok()) {
                    None => return Err(malformed("a chunk's size is not a hexadecimal number")),
                    Some(0) => (Expecting::Trailer, extra),
                    Some(size) => {
                        Refusal::unless_body_fits(received.saturating_add(size), self.limit)?;
                        (Expecting::Data(size), extra)
                    }
                }
            }
            (Expecting::EndOfData, []) => (Expecting::Size, line),
            (Expecting::Trailer, []) => (Expecting::Nothing, line),
            (Expecting::Trailer, _) if is_header(line) => (Expecting::Trailer, line),
            (Expecting::Trailer, _) => return Err(malformed("a trailer is not a header")),
            _ => return Err(malformed("a chunk is longer than its size")),
        };
        self.extra_left = self
            .extra_left
            .checked_sub(extra.len())
            .ok_or_else(|| malformed("too many extensions or trailers"))?;
        Ok(next)
    }
}

fn is_header(line: &[u8]) -> bool {
    httparse::parse_headers(&[line, b"\r\n\r\n"].concat(), &mut [httparse::EMPTY_HEADER]).is_ok()
}

fn malformed(cause: &str) -> Refusal {
    Refusal::bad_request(format!("malformed chunked body: {cause}"))
}
