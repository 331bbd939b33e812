//! Rewrites a pattern from the syntax of RE2, which Mesos uses, to that of the `regex` crate.
//!
//! The two look alike and often disagree. In RE2, `\w`, `\d`, `\s` and `\b` know only ASCII, classes
//! neither nest nor intersect, and a `{` that starts no count stands for itself.

/// Why a pattern is not in RE2's syntax.
pub(super) type Fault = &'static str;

/// The largest count that RE2 takes in `{n,m}`.
const MAX_COUNT: u32 = 1000;

const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

/// The same pattern for `regex::bytes`. Its parentheses are balanced, so it is safe to enclose.
pub(super) fn translate(pattern: &str) -> Result<String, Fault> {
    let mut reader = Reader(pattern);
    let (mut output, mut depth, mut follows_repetition) = (String::new(), 0usize, false);
    while !reader.0.is_empty() {
        let repetition = reader.repetition()?;
        if std::mem::replace(&mut follows_repetition, repetition.is_some()) && follows_repetition {
            return Err("a repetition follows another");
        }
        output += &match repetition {
            Some(repetition) => repetition.into(),
            None if reader.eat("(") => {
                let opening = reader.group()?;
                depth += usize::from(opening.ends_with(':'));
                opening
            }
            None if reader.eat(")") => {
                depth = depth.checked_sub(1).ok_or("a \")\" closes no group")?;
                ")".into()
            }
            None => reader.atom()?,
        };
    }
    if depth == 0 { Ok(output) } else { Err("a group lacks its closing \")\"") }
}

/// The part of a pattern that is still to be read. Methods return the translation of what they read.
#[derive(Clone, Copy)]
struct Reader<'a>(&'a str);

impl<'a> Reader<'a> {
    fn eat(&mut self, prefix: &str) -> bool {
        self.0.strip_prefix(prefix).map(|rest| self.0 = rest).is_some()
    }

    fn take(&mut self, bytes: usize) -> &'a str {
        let taken;
        (taken, self.0) = self.0.split_at(bytes);
        taken
    }

    fn take_char(&mut self) -> Option<char> {
        self.0.chars().next().inspect(|c| _ = self.take(c.len_utf8()))
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        self.take(self.0.find(|c| !wanted(c)).unwrap_or(self.0.len()))
    }

    /// Takes the text before `end`, and skips `end`.
    fn take_until(&mut self, end: &str) -> Option<&'a str> {
        let taken;
        (taken, self.0) = self.0.split_once(end)?;
        Some(taken)
    }

    /// Reads `*`, `+`, `?` or a count, with the `?` that makes it lazy.
    fn repetition(&mut self) -> Result<Option<&'a str>, Fault> {
        let mut ahead = *self;
        match ahead.take_char() {
            Some('*' | '+' | '?') => {}
            Some('{') => match ahead.largest_count() {
                Some(..=MAX_COUNT) => {}
                Some(_) => return Err("a count is over the limit of 1000"),
                None => return Ok(None),
            },
            _ => return Ok(None),
        }
        ahead.eat("?");
        Ok(Some(self.take(self.0.len() - ahead.0.len())))
    }

    /// Reads `n}`, `n,}` or `n,m}`.
    fn largest_count(&mut self) -> Option<u32> {
        let mut largest = self.count()?;
        if self.eat(",") && !self.0.starts_with('}') {
            largest = largest.max(self.count()?);
        }
        self.eat("}").then_some(largest)
    }

    /// RE2 does not see a count in a number with a leading zero or with ten digits.
    fn count(&mut self) -> Option<u32> {
        let digits = self.take_while(|c| c.is_ascii_digit());
        digits
            .parse()
            .ok()
            .filter(|_| digits == "0" || !digits.starts_with('0') && digits.len() < 10)
    }

    /// Reads what follows `(`. The result ends in `:` if it opens a group, and else only sets flags.
    fn group(&mut self) -> Result<String, Fault> {
        if ["?=", "?!", "?<=", "?<!"].iter().any(|start| self.0.starts_with(start)) {
            return Err("look-ahead and look-behind are not supported");
        }
        if self.eat("?P<") || self.eat("?<") {
            let name = self.take_while(|c| c.is_alphanumeric() || c == '_');
            if name.is_empty() || !self.eat(">") {
                return Err("a group's name is malformed");
            }
        } else if self.eat("?") {
            return self.flags();
        }
        Ok("(?:".into())
    }

    /// Reads what follows `(?`. RE2 lets a flag repeat, and the crate does not.
    fn flags(&mut self) -> Result<String, Fault> {
        const FLAGS: &str = "imsU";
        let on = self.take_while(|c| FLAGS.contains(c));
        let off = self.eat("-").then(|| self.take_while(|c| FLAGS.contains(c)));
        let end = self.take_char().filter(|&end| matches!(end, ':' | ')') && off != Some(""));
        let end = end.ok_or("the flags after \"(?\" are malformed; they are i, m, s and U")?;
        let off: String = FLAGS.chars().filter(|&c| off.is_some_and(|o| o.contains(c))).collect();
        let on: String = FLAGS.chars().filter(|&c| on.contains(c) && !off.contains(c)).collect();
        Ok(match (&*on, &*off, end) {
            ("", "", ')') => String::new(),
            (_, "", _) => format!("(?{on}{end}"),
            _ => format!("(?{on}-{off}{end}"),
        })
    }

    /// Reads anything but a parenthesis or a repetition.
    fn atom(&mut self) -> Result<String, Fault> {
        const SYMBOLS: [(&str, &str); 9] = [
            (".", "."),
            ("|", "|"),
            ("^", "^"),
            ("$", "$"),
            (r"\A", r"\A"),
            (r"\z", r"\z"),
            (r"\b", r"(?-u:\b)"),
            (r"\B", r"(?-u:\B)"),
            (r"\C", "(?s-u:.)"),
        ];
        if let Some((_, translation)) = SYMBOLS.into_iter().find(|(symbol, _)| self.eat(symbol)) {
            Ok(translation.into())
        } else if self.eat(r"\Q") {
            Ok(regex::escape(self.take_until(r"\E").unwrap_or_else(|| self.take(self.0.len()))))
        } else if self.eat("[") {
            self.class()
        } else if let Some(class) = self.escaped_class()? {
            Ok(class)
        } else {
            self.code_point().map(|point| class_of(point, point))
        }
    }

    /// Reads what follows `[`. A `]` that comes first is a member.
    fn class(&mut self) -> Result<String, Fault> {
        let (negation, mut members) = (if self.eat("^") { "^" } else { "" }, String::new());
        while members.is_empty() || !self.eat("]") {
            members += &self.class_member()?;
        }
        Ok(format!("[{negation}{members}]"))
    }

    fn class_member(&mut self) -> Result<String, Fault> {
        let mut ahead = *self;
        if ahead.eat("[:")
            && let Some(name) = ahead.take_until(":]")
        {
            *self = ahead;
            let is_known = POSIX_CLASSES.contains(&name.strip_prefix('^').unwrap_or(name));
            return is_known.then(|| format!("[:{name}:]")).ok_or("a [:class:] is unknown");
        }
        if let Some(class) = self.escaped_class()? {
            return Ok(class);
        }
        let low = self.code_point()?;
        let high =
            if !self.0.starts_with("-]") && self.eat("-") { self.code_point()? } else { low };
        if low <= high { Ok(class_of(low, high)) } else { Err("a range in a class runs backwards") }
    }

    /// Reads an escape that stands for many characters, such as `\d` or `\p{Greek}`.
    fn escaped_class(&mut self) -> Result<Option<String>, Fault> {
        let &[b'\\', letter, ..] = self.0.as_bytes() else { return Ok(None) };
        let mut is_negated = letter.is_ascii_uppercase();
        let known = match letter.to_ascii_lowercase() {
            b'd' => Some("0-9"),
            b's' => Some(r"\t\n\f\r "),
            b'w' => Some("0-9A-Za-z_"),
            b'p' => None,
            _ => return Ok(None),
        };
        self.take(2);
        let members = match known {
            Some(members) => members.into(),
            None => {
                let name = match self.eat("{") {
                    true => self.take_until("}").unwrap_or_default(),
                    false => self.take(self.0.ceil_char_boundary(1)),
                };
                is_negated ^= name.starts_with('^');
                unicode_class(name.strip_prefix('^').unwrap_or(name))?
            }
        };
        Ok(Some(format!("[{}{members}]", if is_negated { "^" } else { "" })))
    }

    /// Reads one character, which may be escaped.
    fn code_point(&mut self) -> Result<u32, Fault> {
        // Only a class asks for a character at the end of the pattern.
        let first = self.take_char().ok_or("a class lacks its closing \"]\"")?;
        if first != '\\' {
            return Ok(first.into());
        }
        let octal = self.0.bytes().take(3).take_while(|b| matches!(b, b'0'..=b'7')).count();
        if octal > 1 || self.0.starts_with('0') {
            return Ok(self.take(octal).bytes().fold(0, |sum, b| sum * 8 + u32::from(b - b'0')));
        }
        let escaped = match self.take_char().ok_or("the pattern ends in a backslash")? {
            'x' => return self.hexadecimal().ok_or("a \\x escape is malformed"),
            'a' => '\x07',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            '1'..='9' => return Err("backreferences are not supported"),
            c if c.is_ascii() && !c.is_ascii_alphabetic() => c,
            _ => return Err("an escape sequence is unknown"),
        };
        Ok(escaped.into())
    }

    /// Reads what follows `\x`: two digits, or any number of them in braces.
    fn hexadecimal(&mut self) -> Option<u32> {
        let digits =
            if self.eat("{") { self.take_until("}")? } else { self.take(self.0.get(..2)?.len()) };
        let point = u32::from_str_radix(digits, 16).ok()?;
        (!digits.starts_with('+') && point <= char::MAX.into()).then_some(point)
    }
}

/// A class with no member.
const NOTHING: &str = "[a&&b]";

/// The class of the code points from `low` to `high`. The crate refuses to name surrogates, which
/// no text holds, so they are left out.
fn class_of(low: u32, high: u32) -> String {
    let low = char::from_u32(low).unwrap_or('\u{e000}');
    let high = char::from_u32(high).unwrap_or('\u{d7ff}');
    let escape = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    match low.cmp(&high) {
        std::cmp::Ordering::Less => format!("[{}-{}]", escape(low), escape(high)),
        std::cmp::Ordering::Equal => escape(low),
        std::cmp::Ordering::Greater => NOTHING.into(),
    }
}

/// The members of a Unicode category or script.
fn unicode_class(name: &str) -> Result<String, Fault> {
    match name {
        // The crate also counts unassigned code points as "other", and RE2 does not.
        "C" => Ok(r"\p{Cc}\p{Cf}\p{Co}".into()),
        "Cs" => Ok(NOTHING.into()),
        _ if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphabetic() || c == '_') => {
            Err("the name of a Unicode class is malformed")
        }
        _ => Ok(format!(r"\p{{{name}}}")),
    }
}
