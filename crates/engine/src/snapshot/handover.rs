//! Saying what made the agent hand a run over, and what the user can do about it.

use inscio_address::{Address, ModuleMap};
use inscio_agent::layout::i386::NO_COUNTERPART;
use inscio_agent::layout::{AGENT, Handover, Unmodelled};
use itertools::Itertools;
use syscalls::x86;
use syscalls::x86_64::Sysno;

/// Names a system call, and the path that it was about.
pub fn describe_call(number: u32, handover: &Handover) -> String {
    use Sysno::{clone, clone3, execve, execveat, fork, vfork, wait4, waitid};
    let call = match Sysno::new(number as usize) {
        Some(fork | vfork | clone | clone3) => {
            return "this way of starting a process or a thread".into();
        }
        Some(execve | execveat) => "running another program: execve".into(),
        Some(wait4 | waitid) => return "waiting for a child from before the snapshot".into(),
        Some(call @ (Sysno::ioctl | Sysno::fcntl)) => {
            format!("the system call {call} with the request {:#x}", handover.arguments[1] as u32)
        }
        Some(call @ (Sysno::getsockopt | Sysno::setsockopt)) => {
            let [_, level, option, ..] = handover.arguments.map(|argument| argument as u32);
            format!("the system call {call} with the option {option} of level {level}")
        }
        Some(call) => format!("the system call {call}"),
        None if let Some(call) = x86::Sysno::new((u64::from(number) ^ NO_COUNTERPART) as usize) => {
            format!("the 32-bit system call {call}")
        }
        None => format!("a system call with the unknown number {number}"),
    };
    let path = String::from_utf8_lossy(handover.subject());
    match path.split('/').nth(1) {
        _ if path.is_empty() => call,
        Some("dev") => format!("{call} on {path:?} (if you can, name a regular file or /dev/null)"),
        _ => format!("{call} on {path:?}"),
    }
}

/// Names an instruction by its place and its bytes.
pub fn describe_instruction(handover: &Handover, modules: &ModuleMap) -> String {
    let (address, bytes) = (Address(handover.arguments[0]), handover.subject());
    let place = modules.locate(address).map_or(address.to_string(), |place| place.to_string());
    let instruction =
        iced_x86::Decoder::new(modules.width().bits(), bytes, iced_x86::DecoderOptions::NONE)
            .decode();
    if instruction.is_invalid() {
        let bytes = bytes.iter().format(" ");
        format!("an instruction that inscio's decoder does not know, at {place}: {bytes:02x}")
    } else {
        format!("the instruction `{instruction}` at {place}, which cannot be translated")
    }
}

/// Says how the agent itself has failed: by a `signal` at the address `place`, or else at that line.
pub fn describe_failure(signal: u64, place: u64) -> String {
    if signal == 0 {
        return format!("the agent failed at its line or step {place}");
    }
    format!("the agent got signal {signal} at its address {:#x}", place.wrapping_sub(AGENT))
}

pub fn describe_event(event: Unmodelled) -> &'static str {
    match event {
        Unmodelled::Signal => "a signal whose origin is not known",
        Unmodelled::ProcessorLimit => "a limit on processor time that has run out",
        Unmodelled::ProcessSwitch => "a switch between processes that have written too much memory",
        Unmodelled::ManyProcesses => "more than 32 processes at once",
        Unmodelled::Segment => "the use of a segment of its own making",
        Unmodelled::WineServer => "ending another Windows process, or wineserver",
        Unmodelled::WindowsProcess => "starting another Windows process",
        Unmodelled::FileChange => "a change to a file while inotify is watching",
        Unmodelled::ChangedMapping => "using the mapping of a file that the run has changed",
        Unmodelled::OtherProcess => "waiting for another process to write to a pipe or a socket",
        Unmodelled::RestartableSequence => "a switch of threads in a restartable sequence",
        Unmodelled::SignalFrame => {
            "a signal whose frame may not fit the stack for handlers, or has no way back"
        }
    }
}
