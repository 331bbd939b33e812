//! The format of a journal: a title, and then records, each a heading and lines of an event log.
//!
//! A record is all that one sync wrote, and the next is not begun before that sync is over. So a
//! crash can tear only the last record, in any of its bytes, and a bad one that has another after it
//! is damage.

/// The first line, which ends with the [format](super::FORMAT). It has this length in every format
/// that this release reads.
pub(super) const TITLE: &str = "# fairshard journal 2\n";

/// The format that a journal's title names, if it starts with a title.
pub(super) fn format_of(journal: &[u8]) -> Option<u32> {
    let rest = journal.strip_prefix(b"# fairshard journal ")?;
    let digits = str::from_utf8(&rest[..rest.iter().position(|&byte| byte == b'\n')?]).ok()?;
    digits.parse().ok().filter(|format: &u32| format.to_string() == digits)
}

/// A heading is `# SEQUENCE LENGTH CHECKSUM CHECKSUM`, in fields of fixed width. The first checksum is
/// of the lines, and the second of the heading up to there.
const HEADING_BYTES: usize = 2 + 21 + 21 + 9 + 9;

#[derive(Clone, Copy)]
struct Heading {
    sequence: u64,
    length: u64,
    checksum: u32,
}

impl Heading {
    fn to_line(self) -> String {
        let fields = format!("# {:020} {:020} {:08x} ", self.sequence, self.length, self.checksum);
        format!("{fields}{:08x}\n", crc32fast::hash(fields.as_bytes()))
    }

    /// The heading that `bytes` start with, if it is sound.
    fn parse(bytes: &[u8]) -> Option<Self> {
        let line = str::from_utf8(bytes.get(..HEADING_BYTES)?).ok()?;
        let mut fields = line.strip_prefix("# ")?.split(' ');
        let heading = Self {
            sequence: fields.next()?.parse().ok()?,
            length: fields.next()?.parse().ok()?,
            checksum: u32::from_str_radix(fields.next()?, 16).ok()?,
        };
        (heading.to_line() == line).then_some(heading)
    }
}

/// The heading of a record of `lines`, which end with change number `sequence`.
pub(super) fn heading(sequence: u64, lines: &str) -> String {
    let (length, checksum) = (lines.len() as u64, crc32fast::hash(lines.as_bytes()));
    Heading { sequence, length, checksum }.to_line()
}

/// What some bytes of a journal start with.
pub(super) enum Found<'a> {
    /// A record that takes up so many `bytes`.
    Record {
        sequence: u64,
        lines: &'a str,
        bytes: usize,
    },
    /// A last record that is not whole.
    Torn,
    Damage(&'static str),
}

pub(super) fn read(bytes: &[u8]) -> Found<'_> {
    let Some(Heading { sequence, length, checksum }) = Heading::parse(bytes) else {
        // A heading follows the end of a line, which no name can contain.
        let mut later = (1..bytes.len()).filter(|&at| bytes[at - 1] == b'\n');
        return match later.any(|at| Heading::parse(&bytes[at..]).is_some()) {
            true => Found::Damage("the record's heading is not sound"),
            false => Found::Torn,
        };
    };
    let parts = usize::try_from(length)
        .ok()
        .and_then(|length| bytes[HEADING_BYTES..].split_at_checked(length));
    let Some((lines, rest)) = parts else { return Found::Torn };
    match str::from_utf8(lines).ok().filter(|_| crc32fast::hash(lines) == checksum) {
        Some(lines) => Found::Record { sequence, lines, bytes: bytes.len() - rest.len() },
        None if rest.is_empty() => Found::Torn,
        None => Found::Damage("the record's checksum does not match"),
    }
}
