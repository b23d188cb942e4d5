//! The calls that give a library its input, as `--call` writes them.
//!
//! Each is `FUNCTION(ARGUMENTS)`, with `NAME =` before it if later ones use its result. Every value is
//! a machine word, which is how x86 passes integers and pointers of any type.

use std::str::FromStr;

/// The most arguments of one call.
pub const MAX_ARGUMENTS: usize = 16;

/// The function of a libFuzzer harness that is called once, before any input.
pub const INITIALIZE: &str = "LLVMFuzzerInitialize";

/// What a trial prints if the function has changed the first half of its buffer, before the offset
/// of the last such byte.
pub const CHANGED_AT: &str = "inscio: the buffer has changed at ";

/// As a trial's first argument, this stands for the input's buffer or path.
pub const INPUT: u64 = 0;

/// The most bytes of a `buffer(N)`.
const MAX_BUFFER: u64 = 1 << 30;

/// The words that are no names.
const RESERVED: [&str; 4] = ["data", "size", "path", "buffer"];

/// An argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// This number.
    Number(i64),
    /// The address of these bytes and a terminator.
    Text(Vec<u8>),
    /// What an earlier step has given this name.
    Name(String),
    /// The address of the input, which has a terminator too.
    Data,
    /// Its length.
    Size,
    /// The address of its file's path.
    Path,
    /// The address of this many zeroes.
    Buffer(u64),
    /// The address of the word that holds a value. The function may change that.
    AddressOf(Box<Value>),
}

/// What a step does.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// It calls the function with this name or address.
    Call(String, Vec<Value>),
    /// It only names a value.
    Keep(Value),
}

/// One `--call`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    /// What later steps call its result.
    pub name: Option<String>,
    /// What it does.
    pub action: Action,
}

/// Steps in their order. As text, they have semicolons between them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Calls(pub Vec<Step>);

/// What is wrong with the text of some calls.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{0}\n  Write a call as NAME = FUNCTION(ARGUMENTS). An argument is a whole number, a \"string\", an \
     earlier NAME, data, size, path, buffer(N), or & before a number or a name"
)]
pub struct BadCall(String);

impl Value {
    fn is_input(&self) -> bool {
        match self {
            Self::AddressOf(value) => value.is_input(),
            _ => matches!(self, Self::Data | Self::Size | Self::Path),
        }
    }
}

impl Step {
    /// The values that it uses.
    pub fn values(&self) -> &[Value] {
        match &self.action {
            Action::Call(_, values) => values,
            Action::Keep(value) => std::slice::from_ref(value),
        }
    }

    /// Whether it needs the input's bytes or their number.
    pub fn reads_input(&self) -> bool {
        self.values().iter().any(|value| value.is_input() && *value != Value::Path)
    }
}

impl Calls {
    /// Those of `inscio call LIBRARY FUNCTION TAKES FILE`. If it `takes` calls, `function` has their text.
    pub fn of_command(function: &str, takes: &str) -> Result<Self, BadCall> {
        let values = match takes {
            "calls" => return function.parse(),
            "path" => vec![Value::Path],
            _ => vec![Value::Data, Value::Size],
        };
        Ok(Self(vec![Step { name: None, action: Action::Call(function.into(), values) }]))
    }

    /// The names that must not be 0 for the step at `index` to be taken. They are those of its arguments that
    /// a call may have set since the input came in. A function that refuses an input gives a null pointer.
    pub fn needed_by(&self, index: usize) -> Vec<&str> {
        let has_input = |step: &&Step| step.values().iter().any(Value::is_input);
        let since_input = self.0[..index].iter().skip_while(|step| !has_input(step));
        let calls = since_input.filter(|step| matches!(step.action, Action::Call(..)));
        let is_set = |name: &String| {
            let address = Value::AddressOf(Value::Name(name.clone()).into());
            calls.clone().any(|it| it.name.as_ref() == Some(name) || it.values().contains(&address))
        };
        let names = self.0[index].values().iter().filter_map(|value| match value {
            Value::Name(name) if is_set(name) => Some(&**name),
            _ => None,
        });
        names.collect()
    }

    /// The sizes of the blocks that the functions are given to write to.
    pub fn buffer_sizes(&self) -> impl Iterator<Item = u64> {
        self.0.iter().flat_map(Step::values).filter_map(|value| match value {
            Value::Buffer(size) => Some(*size),
            Value::AddressOf(_) => Some(size_of::<u64>() as u64),
            _ => None,
        })
    }
}

impl FromStr for Calls {
    type Err = BadCall;

    fn from_str(text: &str) -> Result<Self, BadCall> {
        let mut parser = Parser { rest: text, steps: Vec::new() };
        while !parser.rest.trim().is_empty() {
            let step = parser.step()?;
            parser.steps.push(step);
            if !parser.rest.trim().is_empty() {
                parser.expect(';')?;
            }
            while parser.take(';') {}
        }
        if !parser.steps.iter().flat_map(Step::values).any(Value::is_input) {
            return Err(BadCall("no call is given the input: data, size or path".into()));
        }
        Ok(Self(parser.steps))
    }
}

struct Parser<'a> {
    rest: &'a str,
    steps: Vec<Step>,
}

impl<'a> Parser<'a> {
    fn step(&mut self) -> Result<Step, BadCall> {
        let (start, word) = (self.rest, self.word());
        let name = self.take('=').then(|| word.to_owned());
        match &name {
            Some(name) if RESERVED.contains(&word) || !is_name(name) => {
                return Err(BadCall(format!("{name:?} cannot be a name")));
            }
            Some(_) => {}
            None => self.rest = start,
        }
        let (start, function) = (self.rest, self.word());
        if function.is_empty() || RESERVED.contains(&function) || !self.take('(') {
            self.rest = start;
            name.as_ref().ok_or_else(|| self.lacks("a call"))?;
            return Ok(Step { name, action: Action::Keep(self.value()?) });
        }
        let mut values = Vec::new();
        while !self.take(')') {
            if !values.is_empty() && !self.take(',') {
                return Err(self.lacks("a comma or a closing parenthesis"));
            }
            values.push(self.value()?);
        }
        if values.len() > MAX_ARGUMENTS {
            return Err(BadCall(format!("{function} has more than {MAX_ARGUMENTS} arguments")));
        }
        Ok(Step { name, action: Action::Call(function.into(), values) })
    }

    fn value(&mut self) -> Result<Value, BadCall> {
        if !self.take('&') {
            return self.plain_value();
        }
        match self.plain_value()? {
            Value::Text(_) | Value::Buffer(_) | Value::Path => {
                Err(BadCall("& can stand only before a number or a name".into()))
            }
            value => Ok(Value::AddressOf(value.into())),
        }
    }

    fn plain_value(&mut self) -> Result<Value, BadCall> {
        if let Some(quote) = ['"', '\''].into_iter().find(|&quote| self.take(quote)) {
            return match self.text(quote)? {
                text if quote == '\'' && text.len() == 1 => Err(BadCall(format!(
                    "one character in single quotes is unclear: write {}, or put it in double quotes",
                    text[0]
                ))),
                text => Ok(Value::Text(text)),
            };
        }
        let (start, word) = (self.rest, self.word());
        Ok(match word {
            "data" => Value::Data,
            "size" => Value::Size,
            "path" => Value::Path,
            "buffer" => {
                self.expect('(')?;
                let size = self.number()?.cast_unsigned();
                if !(1..=MAX_BUFFER).contains(&size) {
                    return Err(BadCall(format!("a buffer has 1 to {MAX_BUFFER} bytes")));
                }
                self.expect(')').map(|()| Value::Buffer(size))?
            }
            _ if self.steps.iter().any(|step| step.name.as_deref() == Some(word)) => {
                Value::Name(word.into())
            }
            "NULL" => Value::Number(0),
            _ if is_name(word) => return Err(BadCall(format!("no earlier call is named {word}"))),
            _ => {
                self.rest = start;
                Value::Number(self.number()?)
            }
        })
    }

    fn number(&mut self) -> Result<i64, BadCall> {
        let missing = self.lacks("an argument");
        let (is_negative, word) = (self.take('-'), self.word());
        let parsed =
            word.strip_prefix("0x").map_or_else(|| word.parse(), |it| u64::from_str_radix(it, 16));
        let number = parsed.map_err(|_| missing)?.cast_signed();
        Ok(if is_negative { number.wrapping_neg() } else { number })
    }

    /// The rest of a string that `quote` ends.
    fn text(&mut self, quote: char) -> Result<Vec<u8>, BadCall> {
        let mut characters = self.rest.char_indices();
        while let Some((at, character)) = characters.next() {
            if character == '\\' {
                let escape = &self.rest.as_bytes()[at + 1..];
                let is_known = match escape {
                    [b'x', high, low, ..] => high.is_ascii_hexdigit() && low.is_ascii_hexdigit(),
                    [b'0', next, ..] => !next.is_ascii_digit(),
                    [first, ..] => b"nrt\\".contains(first) || char::from(*first) == quote,
                    [] => true,
                };
                if !is_known {
                    return Err(BadCall(
                        r"a string's escapes are \n, \r, \t, \0, \xNN, \\ and its quote".into(),
                    ));
                }
                characters.next();
            } else if character == quote {
                let text = self.rest[..at].replace(&format!("\\{quote}"), &quote.to_string());
                self.rest = &self.rest[at + 1..];
                return Ok(<Vec<u8> as bstr::ByteVec>::unescape_bytes(text));
            }
        }
        Err(BadCall("a string has no end".into()))
    }

    fn word(&mut self) -> &'a str {
        let rest = self.rest.trim_start();
        let is_beyond = |it: char| !it.is_ascii_alphanumeric() && !"_.$".contains(it);
        let word;
        (word, self.rest) = rest.split_at(rest.find(is_beyond).unwrap_or(rest.len()));
        word
    }

    fn take(&mut self, mark: char) -> bool {
        self.rest.trim_start().strip_prefix(mark).map(|rest| self.rest = rest).is_some()
    }

    fn expect(&mut self, mark: char) -> Result<(), BadCall> {
        if self.take(mark) { Ok(()) } else { Err(self.lacks(&format!("`{mark}`"))) }
    }

    fn lacks(&self, what: &str) -> BadCall {
        match self.rest.trim().split(';').next().unwrap_or_default() {
            "" => BadCall(format!("{what} is missing at the end of a call")),
            rest => BadCall(format!("{what} should stand at {rest:?}")),
        }
    }
}

fn is_name(word: &str) -> bool {
    word.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
        && word.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_argument_is_read() {
        let text = r#"h = buffer(0x10); n=-2; f(h, &n, &7, "a;\"\n", NULL, &data, size, path);"#;
        let Calls(steps) = text.parse().unwrap();
        assert_eq!(
            steps[0],
            Step { name: Some("h".into()), action: Action::Keep(Value::Buffer(16)) }
        );
        assert_eq!(steps[1].values(), [Value::Number(-2)]);
        let address = |value: Value| Value::AddressOf(value.into());
        let expected = [
            Value::Name("h".into()),
            address(Value::Name("n".into())),
            address(Value::Number(7)),
            Value::Text(b"a;\"\n".into()),
            Value::Number(0),
            address(Value::Data),
            Value::Size,
            Value::Path,
        ];
        assert_eq!(steps[2].action, Action::Call("f".into(), expected.into()));
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, problem) in [
            ("f(1)", "no call is given the input"),
            ("f(h, data)", "no earlier call is named h"),
            ("f(data", "closing parenthesis is missing"),
            ("f(data, 1.5)", "an argument should stand at \"1.5)\""),
            ("data = f(data)", "cannot be a name"),
            ("f(data) g()", "`;` should stand"),
            ("f(data, \"a)", "no end"),
            ("f(data, buffer(-1))", "a buffer has"),
            ("f(&\"a\", data)", "& can stand"),
            ("f", "a call should stand"),
        ] {
            let error = text.parse::<Calls>().unwrap_err().to_string();
            assert!(error.contains(problem), "{text}: {error}");
        }
    }

    #[test]
    fn no_text_makes_it_panic() {
        let parts = [
            "f", "(", ")", ",", "=", ";", "&", "\"", "\\", "-", "0x", "9", "data", "buffer", "é",
            " ",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let texts = (0..20_000)
            .map(|_| String::from_iter((0..random.usize(..9)).map(|_| parts[random.usize(..16)])));
        assert!(texts.filter(|text| format!("f({text})").parse::<Calls>().is_ok()).count() > 0);
    }
}
