// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A cursor over one line, which every parser uses.

use crate::{Error, Result};

/// The unread part of a line. Each step first skips blanks.
#[derive(Clone, Copy)]
pub(crate) struct Scan<'a> {
    rest: &'a str,
    pub(crate) line: usize,
}

/// The lines of `text` that are not empty.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = Scan<'_>> {
    let mut start = 0;
    let ends = memchr::memchr_iter(b'\n', text.as_bytes()).chain([text.len()]);
    let scans = ends.zip(1..).map(move |(end, line)| {
        Scan::new(&text[std::mem::replace(&mut start, end + 1)..end], line)
    });
    scans.filter(|scan| !scan.rest.is_empty())
}

/// Names the first character in `lines` that the eye would miss, as the likely cause of an error.
pub(crate) fn invisible<'a>(mut lines: impl Iterator<Item = Scan<'a>>) -> Option<String> {
    let suspects = [
        ('\x1b', "a terminal's colour code"),
        ('\u{a0}', "a no-break space"),
        ('\r', "a carriage return with no line feed"),
    ];
    lines.find_map(|scan| {
        let (_, name) = suspects
            .iter()
            .find(|(suspect, _)| scan.rest.contains(*suspect))?;
        Some(format!("line {} has {name}", scan.line))
    })
}

impl<'a> Scan<'a> {
    #[inline]
    pub(crate) fn new(text: &'a str, line: usize) -> Self {
        Self {
            rest: text.strip_prefix('\u{feff}').unwrap_or(text).trim_ascii(),
            line,
        }
    }

    /// A cursor over `text`, a part of the same line.
    pub(crate) fn part(&self, text: &'a str) -> Self {
        Self::new(text, self.line)
    }

    pub(crate) fn rest(&self) -> &'a str {
        self.rest
    }

    #[inline(always)]
    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_ascii_start();
        taken
    }

    fn span(&self, accept: impl Fn(u8) -> bool) -> usize {
        self.rest
            .bytes()
            .position(|byte| !accept(byte))
            .unwrap_or(self.rest.len())
    }

    /// Takes `token` if it comes next.
    #[inline(always)]
    pub(crate) fn eat(&mut self, token: &str) -> bool {
        let found = self.rest.starts_with(token);
        if found {
            self.take(token.len());
        }
        found
    }

    #[inline(always)]
    pub(crate) fn expect(&mut self, token: &str) -> Result<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.expected(&format!("`{token}`")))
        }
    }

    /// Takes a run of letters, which may be empty.
    pub(crate) fn letters(&mut self) -> &'a str {
        self.take(self.span(|byte| byte.is_ascii_alphabetic()))
    }

    /// Takes everything up to the next blank.
    pub(crate) fn word(&mut self) -> &'a str {
        self.take(self.span(|byte| !byte.is_ascii_whitespace()))
    }

    /// Takes a string in double quotes.
    #[inline]
    pub(crate) fn quoted(&mut self, what: &str) -> Result<&'a str> {
        let inside = self.rest.strip_prefix('"');
        let length = inside.and_then(|inside| memchr::memchr(b'"', inside.as_bytes()));
        let length = length.ok_or_else(|| self.expected(what))?;
        Ok(&self.take(length + 2)[1..=length])
    }

    /// Takes a decimal number, or a hexadecimal one after `0x`.
    pub(crate) fn number<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T> {
        self.digits(10, what)
    }

    /// Takes a hexadecimal number, with or without `0x`.
    pub(crate) fn hex<T: TryFrom<u64>>(&mut self, what: &str) -> Result<T> {
        self.digits(16, what)
    }

    #[inline]
    fn digits<T: TryFrom<u64>>(&mut self, radix: u32, what: &str) -> Result<T> {
        let length = self.span(|byte| byte.is_ascii_alphanumeric());
        let token = &self.rest[..length];
        let value = match token.as_bytes() {
            [b'0', b'x' | b'X', ..] => u64::from_str_radix(&token[2..], 16),
            _ => u64::from_str_radix(token, radix),
        };
        let value = T::try_from(value.map_err(|_| self.expected(what))?);
        let value = value.map_err(|_| self.error(format!("{token} is too large for {what}")))?;
        self.take(length);
        Ok(value)
    }

    /// Whether the line is a warning or a progress note that the InfiniBand tools mix into their output.
    pub(crate) fn is_tool_chatter(&self) -> bool {
        let starts = ["DR path ", "ibwarn:", "ibdebug:"];
        starts.iter().any(|start| self.rest.starts_with(start))
            || self.rest.contains("query_smp.c:")
    }

    pub(crate) fn error(&self, message: impl Into<String>) -> Error {
        Error::at(self.line, message)
    }

    #[cold]
    pub(crate) fn expected(&self, what: &str) -> Error {
        if self.rest.is_empty() {
            return self.error(format!(
                "expected {what}, but the line ends: is the file truncated?"
            ));
        }
        let found: String = self.rest.chars().take(40).collect();
        self.error(format!("expected {what}, found {found:?}"))
    }
}
