//! Finds where the rows of a CSV file end, so that blocks of it can be parsed apart.
//!
//! It also holds quotes to the rules, since the parser would drop a stray one in silence.

use memchr::{memchr, memrchr2};

/// How far some bytes, which start with a row, are whole and sound rows.
#[derive(Debug, PartialEq, Eq)]
pub struct WholeRows {
    /// Where those rows end.
    pub end: usize,
    /// Whether the next has a quoted cell that is never closed, or that goes on after its closing quote.
    pub has_stray_quote: bool,
}

/// With `is_last`, the file ends where `bytes` do. A quote within a bare cell, as in `5" disk`, is only text.
pub fn whole_rows(bytes: &[u8], separator: u8, is_last: bool) -> WholeRows {
    // The line feed that belongs to it may follow.
    let bytes = bytes.strip_suffix(b"\r").filter(|_| !is_last).unwrap_or(bytes);
    let is_border = |byte: u8| [separator, b'\n', b'\r'].contains(&byte);
    let (mut at, mut end) = (0, 0);
    loop {
        let quote = memchr(b'"', &bytes[at..]).map(|found| at + found);
        if let Some(found) = memrchr2(b'\n', b'\r', &bytes[at..quote.unwrap_or(bytes.len())]) {
            end = at + found + 1;
        }
        let Some(quote) = quote else {
            return WholeRows { end: if is_last { bytes.len() } else { end }, has_stray_quote: false };
        };
        at = quote + 1;
        if quote == 0 || is_border(bytes[quote - 1]) {
            match after_closing_quote(bytes, at) {
                Some(after) if bytes.get(after).is_none_or(|byte| is_border(*byte)) => at = after,
                after => return WholeRows { end, has_stray_quote: is_last || after.is_some() },
            }
        }
    }
}

fn after_closing_quote(bytes: &[u8], mut at: usize) -> Option<usize> {
    loop {
        at += memchr(b'"', &bytes[at..])? + 1;
        if bytes.get(at) != Some(&b'"') {
            return Some(at);
        }
        at += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_ends_at_a_row() {
        let rows = ["a,\"b\n\"\"c\"\",\"\r\n", "5\" disk,\"\"\r", "\"\n\",x\n", "last,\"\""];
        let text = rows.concat();
        let ends: Vec<usize> = (0..rows.len()).map(|count| rows[..count].concat().len()).collect();
        for cut in 0..=text.len() {
            let seen = text[..cut].strip_suffix('\r').map_or(cut, str::len);
            let end = *ends.iter().rfind(|end| **end <= seen).unwrap();
            assert_eq!(whole_rows(&text.as_bytes()[..cut], b',', false), WholeRows { end, has_stray_quote: false });
        }
        assert_eq!(whole_rows(text.as_bytes(), b',', true), WholeRows { end: text.len(), has_stray_quote: false });
    }

    #[test]
    fn stray_quotes_are_found_in_their_row() {
        for (text, is_last) in [("a\n1,\"open\n2\n", true), ("a\n\"Hi\" he said\n", false), ("a\n\"b\";c\n", true)] {
            assert_eq!(whole_rows(text.as_bytes(), b',', is_last), WholeRows { end: 2, has_stray_quote: true });
        }
    }
}
