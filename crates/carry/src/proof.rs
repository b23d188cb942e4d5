//! When the solver's proof that no input gives some values may be trusted.
//!
//! The solver sees one traced run. Other real runs get other times, ids and addresses, and may take
//! the very input that this one turns away. A [`Proof`] therefore says what the run asked for that
//! varies, and carries the input for plain runs to try.

use inscio_engine::Target;
use inscio_process::{Event, Launcher, Style};
use inscio_solver::Varying;

use crate::{Gate, Result};

/// The solver's result that no input on the traced path gives the values of a discovery.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proof {
    /// The branch that turns them away.
    pub gate: Gate,
    /// What the traced run asked for that differs between real runs. The proof is then void.
    pub varying: Option<Varying>,
    /// The input that would give the values if the gate let it through, where there is one.
    pub input: Option<Vec<u8>>,
}

/// The first thing that `target` asks for before it reads `input`, and so before any trace begins,
/// that differs between real runs.
pub fn varying_at_start(target: &Target, input: &[u8]) -> Result<Option<Varying>> {
    let watch = |launcher: &mut Launcher| {
        // In this style there is no vDSO, so reading the clock takes a system call.
        let mut run = launcher.start(input, Style::Instrumented)?;
        loop {
            match run.next_event()? {
                Event::Input(_) => return Ok(None),
                Event::Call(thread, call) => {
                    let [first, second, third, ..] = call.arguments;
                    let read = |address| thread.read_bytes(address, 1).pop();
                    let varying = Varying::of_call(call.number, [first, second, third], read);
                    if varying.is_some() {
                        return Ok(varying);
                    }
                }
                _ => {}
            }
        }
    };
    let mut launcher = Launcher::new(target).map_err(inscio_engine::Error::from)?;
    Ok(launcher.with_retry(Style::Instrumented, watch).map_err(inscio_engine::Error::from)?)
}
