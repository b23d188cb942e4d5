//! The system calls of a 32-bit program, as those of x86-64.
//!
//! The tracer and the agent's kernel know only the calls of x86-64. This says which of those each
//! 32-bit call is, and how its arguments differ. Structures that are the same but for the size of
//! their words, such as `iovec` and `msghdr`, need no entry: the agent reads those by words.

mod calls;
mod structures;

use calls::{COUNTERPARTS, SOCKET_CALLS};
pub use structures::*;

use super::generated::{NAMESAKES, nr32};
use super::{Context, MAX_CALL_NUMBER, reg};

/// One step from a 32-bit call's arguments to those of its counterpart. Each number is an
/// argument's place.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Change {
    Move {
        to: u8,
        from: u8,
    },
    /// Two arguments are the halves of one.
    Join {
        to: u8,
        low: u8,
        high: u8,
    },
    Set(u8, u8),
    Signed(u8),
    /// It counts pages, and not bytes.
    Pages(u8),
    /// It points to a structure that the call reads.
    Reads(u8, Structure),
    /// The same, for one that it may write too.
    Updates(u8, Structure),
    /// It is the fourth of `futex`, which only some operations take for such a structure.
    Timeout(Structure),
    /// The result goes to where it points, as 64 bits.
    StoresResult(u8),
    /// It leaves the signals from 33 on as they are.
    KeepsLaterSignals,
    /// The rest of the differences are not modelled.
    Unmodelled,
}

/// A system call by its number on x86-64, with its arguments as the program has given them.
#[derive(Clone, Copy, Debug)]
pub struct SystemCall {
    /// [`NO_COUNTERPART`] is added to the own number of one that has none.
    pub number: u64,
    /// Those of `socketcall` and of the old `mmap` are the ones that it points to.
    pub arguments: [u64; 6],
    /// What makes them those of x86-64.
    pub changes: &'static [Change],
}

/// See [`SystemCall::number`].
pub const NO_COUNTERPART: u64 = 1 << 31;

/// For each 32-bit number, one more than its place in `COUNTERPARTS`, or 0.
static PLACES: [u16; MAX_CALL_NUMBER] = {
    let (mut places, mut index) = ([0; MAX_CALL_NUMBER], 0);
    while index < COUNTERPARTS.len() {
        assert!(places[COUNTERPARTS[index].0 as usize] == 0);
        places[COUNTERPARTS[index].0 as usize] = index as u16 + 1;
        index += 1;
    }
    places
};

impl SystemCall {
    /// The one that a thread with this `context` is making. `read` gives four bytes of its memory.
    #[inline]
    pub fn of(context: &Context, read: impl FnMut(u64) -> Option<u32>) -> Self {
        let (number, register) = (context.general[reg::RAX], |index: usize| context.general[index]);
        if context.is_32_bit() {
            return Self::of_32_bit(number, reg::CALL_ARGUMENTS_32.map(register), read);
        }
        Self { number, arguments: reg::CALL_ARGUMENTS.map(register), changes: &[] }
    }

    /// The same for a 32-bit call with this `number`.
    pub fn of_32_bit(number: u64, given: [u64; 6], read: impl FnMut(u64) -> Option<u32>) -> Self {
        let (number, given) = (u64::from(number as u32), given.map(|it| (it as u32).into()));
        let (number, arguments) = inner_call(number, given, read).unwrap_or((number, given));
        let place = PLACES.get(number as usize).and_then(|place| place.checked_sub(1));
        match place.map(|place| COUNTERPARTS[usize::from(place)]) {
            Some((_, number, changes)) => Self { number, arguments, changes },
            None => {
                let namesake = NAMESAKES.iter().find(|it| it.0 == number).map(|it| it.1);
                let number = namesake.unwrap_or(number | NO_COUNTERPART);
                Self { number, arguments, changes: &[Change::Unmodelled] }
            }
        }
    }
}

/// Where the arguments of the 32-bit call `number` lie, if it takes them in an array.
pub fn argument_array(number: u64, [first, second]: [u64; 2]) -> Option<u64> {
    match number {
        nr32::SOCKETCALL => Some(second),
        nr32::MMAP => Some(first),
        _ => None,
    }
}

/// The call that such a one stands for.
fn inner_call(
    number: u64,
    [first, second, ..]: [u64; 6],
    mut read: impl FnMut(u64) -> Option<u32>,
) -> Option<(u64, [u64; 6])> {
    let array = argument_array(number, [first, second])?;
    let (number, count) = match number {
        nr32::SOCKETCALL => *SOCKET_CALLS.get((first as usize).checked_sub(1)?)?,
        _ => (number, 6),
    };
    let mut arguments = [0; 6];
    for (address, argument) in (array..).step_by(4).zip(&mut arguments[..count]) {
        *argument = read(address)?.into();
    }
    Some((number, arguments))
}

/// The 32-bit calls that can be the call `number`. The first differs from it the least.
pub fn numbers(number: u64) -> impl Iterator<Item = u64> + Clone {
    let own = COUNTERPARTS.iter().filter(move |it| it.1 == number).map(|it| it.0);
    let is_on_sockets = own.clone().any(|own| SOCKET_CALLS.iter().any(|it| it.0 == own));
    let namesakes = NAMESAKES.iter().filter(move |it| it.1 == number && PLACES[it.0 as usize] == 0);
    own.chain(namesakes.map(|it| it.0)).chain(is_on_sockets.then_some(nr32::SOCKETCALL))
}
