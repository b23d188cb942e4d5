//! Counting a new kind of reply as new coverage.
//!
//! A server's replies name its states, which its edges may not: the same code refuses one command before
//! a login and accepts it afterwards. So each pair of a reply's kind and that of the reply before it
//! has a probe, as in AFLNet. They are few, so a protocol whose replies have no kinds cannot fill the
//! queue.

use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::Buffers;

/// How much of a reply is looked at.
const MAX_START: u64 = 16;
/// The length of a status code, and how much of a first word counts.
const CODE_DIGITS: usize = 3;
const MAX_WORD: usize = 4;

impl Kernel {
    /// Takes note of what the program sends to its peer, if that is its first since the last message.
    pub fn note_reply(&mut self, reply: Buffers) -> Result {
        let first_probe = Host.coverage.first_reply_probe;
        let Some(start) = self.network.unanswered.filter(|_| first_probe != u32::MAX) else {
            return Ok(());
        };
        let Some([address, length @ (1..)]) = reply.get(&mut self.process.memory, 0)? else {
            return Ok(());
        };
        let request = &self.input.item.bytes()[start as usize..];
        let kind = kind_of(self.process.memory.bytes(address, length.min(MAX_START))?, request);
        let pair = (u64::from(self.network.last_reply) << 32 | u64::from(kind)) + 1;
        let slot = (pair.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u32 % REPLY_PROBES;
        Host.coverage.counts[first_probe.wrapping_add(slot) as usize % MAX_PROBES] = 1;
        (self.network.unanswered, self.network.last_reply) = (None, kind);
        Ok(())
    }
}

/// For text, its status code or else the start of its first word. For other bytes, the first that is
/// no echo of the `request`, as an id would be.
fn kind_of(reply: &[u8], request: &[u8]) -> u32 {
    let is_text =
        reply.len() > 1 && reply.iter().all(|it| it.is_ascii_graphic() || it.is_ascii_whitespace());
    let telling = if is_text {
        let mut words = reply.split(|byte| !byte.is_ascii_alphanumeric());
        let code = words.find(|it| it.len() == CODE_DIGITS && it.iter().all(u8::is_ascii_digit));
        let letters =
            reply[1..].iter().take(MAX_WORD - 1).take_while(|it| it.is_ascii_alphabetic());
        code.unwrap_or(&reply[..=letters.count()])
    } else {
        let echoed = reply.iter().zip(request).take_while(|(ours, theirs)| ours == theirs).count();
        reply.get(echoed..=echoed).unwrap_or_default()
    };
    telling.iter().fold(0, |kind, &byte| kind << 8 | u32::from(byte))
}
