//! Makes the agent answer one system call wrongly, so that tests can see self-checks catch it.
//!
//! Only builds with debug assertions have this. `INSCIO_WRONG_CALL` is `NAME:result` for a result
//! that is one too high, `NAME:data` for a changed bit in what the second argument points to, or
//! `NAME:skip` for a call that returns 0 and does nothing.

use inscio_address::Address;
use inscio_process::{Call, Memory};
use syscalls::x86_64::Sysno;

#[derive(Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
enum Mistake {
    Result,
    Data,
    Skip,
}

/// The call to get wrong and how, if there is one.
pub(super) struct WrongCall(Option<(i64, Mistake)>);

impl Default for WrongCall {
    fn default() -> Self {
        let parse = |text: String| {
            let (name, kind) = text.split_once(':')?;
            Some((name.parse::<Sysno>().ok()?.id().into(), kind.parse().ok()?))
        };
        Self(std::env::var("INSCIO_WRONG_CALL").ok().and_then(parse))
    }
}

impl WrongCall {
    pub fn number(&self) -> Option<i64> {
        self.0.map(|(number, _)| number)
    }

    /// A call that is to be skipped is replaced with one that has no effect.
    pub fn call_to_serve(&self, number: i64) -> i64 {
        if self.0 == Some((number, Mistake::Skip)) { libc::SYS_getpid } else { number }
    }

    pub fn spoil(&self, call: &Call, result: &mut i64, memory: &Memory) {
        match self.0.filter(|(number, _)| *number == call.number) {
            Some((_, Mistake::Result)) => *result += 1,
            Some((_, Mistake::Skip)) => *result = 0,
            Some((_, Mistake::Data)) => {
                let (address, mut byte) = (Address(call.arguments[1]), [0]);
                if *result >= 0 && memory.read(address, &mut byte).is_ok() {
                    let _ = memory.write(address, &[byte[0] ^ 1]);
                }
            }
            None => {}
        }
    }
}
