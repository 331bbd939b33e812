//! The one way from the bytes of a user's file to text.

use std::io::{self, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Reads UTF-8 or, after a byte order mark, UTF-16. A byte that is neither becomes U+FFFD.
/// It returns `None` if there are over `limit` bytes.
pub(crate) fn read(source: impl Read, limit: usize) -> io::Result<Option<String>> {
    let mut bytes = Vec::new();
    let decoder = DecodeReaderBytesBuilder::new().strip_bom(true).build(source);
    decoder.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok((bytes.len() <= limit).then(|| String::from_utf8_lossy(&bytes).into_owned()))
}
