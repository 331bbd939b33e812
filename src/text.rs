//! The one way from the bytes of a user's file to text.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Turns UTF-16 with a byte order mark into UTF-8, drops any such mark, and passes all else on.
pub fn as_utf8(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

/// Reads all of [`as_utf8`]. A byte that is not UTF-8 becomes U+FFFD. It returns `None` if there are
/// over `limit` bytes.
pub(crate) fn read(source: impl Read, limit: usize) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    as_utf8(source).take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then(|| String::from_utf8_lossy(&bytes).into_owned()))
}
