//! Spots URIs that could climb out of a prefix.

use std::borrow::Cow;

use percent_encoding::percent_decode;

/// More layers of encoding than any honest URI has.
const MAX_DECODINGS: usize = 4;

/// Whether any server could read a `.` or `..` segment in `uri`, however often it decodes.
pub(crate) fn has_dot_segment(uri: &str) -> bool {
    let mut decoded = uri.as_bytes().to_vec();
    for _ in 0..=MAX_DECODINGS {
        match Cow::from(percent_decode(&decoded)) {
            Cow::Owned(further) => decoded = further,
            Cow::Borrowed(_) => {
                // URL parsers drop tabs and line breaks anywhere, and spaces at the end.
                decoded.retain(|byte| !byte.is_ascii_whitespace());
                let mut segments = decoded.split(|byte| b"/\\:;?#\0".contains(byte));
                return segments.any(|segment| matches!(segment, b"." | b".."));
            }
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dot_segments_are_found_in_any_disguise() {
        for tail in
            ["..", "./x", "%2e%2E/x", "..%2fx", "%252e%252e/x", "..\\x", ".. ", "..?q", ".%09./x"]
        {
            assert!(has_dot_segment(&format!("file:///docs/{tail}")), "{tail}");
        }
        for tail in ["a..b", ".hidden", "x.", "...", "100%", "a%20b.txt"] {
            assert!(!has_dot_segment(&format!("file:///docs/{tail}")), "{tail}");
        }
    }
}
