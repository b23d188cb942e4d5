//! Finds the argument or the variable that holds the input, in a process at its entry point.
//!
//! The stack there has the number of arguments, a pointer to each, and a pointer to each variable. Both
//! lists end with a zero. Each run points the one for the input at a new string.

use std::os::unix::ffi::OsStrExt;

use bstr::ByteSlice;
use inscio_agent::layout::InputWord;
use inscio_process::Stopped;
use itertools::Itertools;

use crate::{Error, Result, Target};

pub fn input_word(process: &Stopped, target: &Target) -> Result<InputWord> {
    let (thread, stack) = (process.reader(), process.reader().registers()?.rsp);
    let (word, read_word) =
        (thread.width().word_size(), |at| thread.read_pointers(at).map(|[it]| it));
    let arguments_end = stack + word * (1 + read_word(stack).unwrap_or(0));
    // An interpreter puts words of its own in front of the user's.
    let arguments = (1..).zip(target.command[1..].iter().rev());
    let arguments = arguments
        .map(|(from_end, text)| (Some(arguments_end - word * from_end), text.as_bytes().to_vec()));
    let variables = target.environment.iter().map(|(name, value)| {
        let start = [name.as_bytes(), b"="].concat();
        let places = (1..).map(|index| arguments_end + word * index);
        let mut all = places.map_while(|at| Some((at, read_word(at).filter(|&it| it != 0)?)));
        let found = all.find(|&(_, text)| thread.read_bytes(text, start.len()) == start);
        (found.map(|(at, _)| at), [&start, value.as_bytes()].concat())
    });
    let places = arguments.chain(variables).flat_map(|(pointer, word)| {
        let place = |at: usize| (pointer, at as u64, (word.len() - at - "@@".len()) as u64);
        word.find_iter("@@").map(place).collect_vec()
    });
    match places.exactly_one() {
        Ok((Some(pointer), before, after)) => Ok(InputWord { pointer, before, after }),
        _ => Err(Error::NoSnapshot("its input goes to more than one place".into())),
    }
}
