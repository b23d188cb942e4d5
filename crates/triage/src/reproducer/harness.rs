//! The C program that makes a campaign's calls of a library.

use inscio_binary::Binary;
use inscio_process::calls::{Action, Calls, Step, Value};
use itertools::Itertools;

use crate::Setup;

const TEMPLATE: &str = include_str!("call.c");
/// The line of that which the calls replace.
const PLACE: &str = "    // The calls.\n";

/// A function gets zeroes for the arguments that it is not given, as far as registers hold those.
const REGISTER_ARGUMENTS: usize = 6;

/// `None` unless the campaign calls a library.
pub(super) fn text(setup: &Setup) -> Option<String> {
    let ([_, _, library, function, takes, _], true) = (&setup.command[..], setup.calls_library)
    else {
        return None;
    };
    let calls = Calls::of_command(function.to_str()?, takes.to_str()?).ok()?;
    let Calls(steps) = &calls;
    let (binary, first_read) =
        (Binary::open(library).ok(), steps.iter().position(Step::reads_input));
    let mut lines = String::new();
    for (index, Step { name, action }) in steps.iter().enumerate() {
        if first_read == Some(index) {
            lines += "    read_input();\n";
        }
        for name in calls.needed_by(index) {
            lines += &format!("    if (!{}) return 0;\n", variable(name));
        }
        let is_known = steps[..index].iter().any(|earlier| earlier.name == *name);
        let kind = if is_known { "" } else { "word " };
        let start =
            name.as_ref().map_or(String::new(), |name| format!("{kind}{} = ", variable(name)));
        lines += &format!("    {start}{};\n", self::action(action, binary.as_ref()));
    }
    Some(TEMPLATE.replace(PLACE, &lines))
}

fn action(action: &Action, binary: Option<&Binary>) -> String {
    match action {
        Action::Keep(kept) => value(kept),
        Action::Call(function, values) => {
            let found = binary.and_then(|binary| binary.find(function).ok());
            let address = found.map(|function| function.address).unwrap_or_default();
            let mut arguments =
                values.iter().map(value).pad_using(REGISTER_ARGUMENTS, |_| "0L".into());
            format!("find({}, {address})({})", string(function.as_bytes()), arguments.join(", "))
        }
    }
}

fn value(value: &Value) -> String {
    match value {
        Value::Number(number) => format!("{number}L"),
        Value::Text(bytes) => format!("(word)(char[]){{{}}}", string(bytes)),
        Value::Name(name) => variable(name),
        Value::Data => "data".into(),
        Value::Size => "size".into(),
        Value::Path => "path".into(),
        Value::Buffer(size) => format!("buffer({size})"),
        Value::AddressOf(inner) => match &**inner {
            Value::Name(name) => format!("(word)&{}", variable(name)),
            other => format!("(word)&(word){{{}}}", self::value(other)),
        },
    }
}

/// The user's name may be one that C or its headers have.
fn variable(name: &str) -> String {
    format!("the_{name}")
}

fn string(bytes: &[u8]) -> String {
    let spell = |&byte: &u8| match byte.is_ascii_alphanumeric() || b" %+,-./:=_".contains(&byte) {
        true => char::from(byte).into(),
        false => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", bytes.iter().map(spell).collect::<String>())
}
