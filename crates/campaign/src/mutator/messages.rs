//! Mutation of a network input, message by message.
//!
//! A server's state follows from the order of its messages, so they are dropped, repeated, swapped and
//! taken from other inputs whole. Edits of bytes go to one message, and never spoil a separator. The first
//! messages stay as they are, so that a batch of mutants can run from a snapshot behind them.

use std::sync::LazyLock;

use inscio_process::{Message, join_messages};

use super::{Material, Mutator, Style};
use crate::random::{Random, by_weight};

#[derive(Clone, Copy)]
enum Edit {
    Drop,
    Repeat,
    Swap,
    InsertDonors,
    /// The rest of the messages become the donor's.
    Splice,
    /// One message arrives as two.
    Split,
    /// A message goes over a new connection, or no longer does.
    Reconnect,
}

const EDITS: &[(Edit, usize)] = &[
    (Edit::Drop, 3),
    (Edit::Repeat, 3),
    (Edit::Swap, 2),
    (Edit::InsertDonors, 5),
    (Edit::Splice, 2),
    (Edit::Split, 2),
    (Edit::Reconnect, 1),
];
static EDIT_CHOICES: LazyLock<Vec<Edit>> = LazyLock::new(|| by_weight(EDITS));

/// The most edits of the list of messages in one mutant.
const MAX_EDITS: usize = 3;

/// What the mutants of one batch are made from.
#[derive(Clone, Copy)]
pub(crate) struct Messages<'a> {
    pub parent: &'a [Message<'a>],
    /// How many of those stay as they are. At least one is left.
    pub kept: usize,
    pub donor: &'a [Message<'a>],
}

impl Mutator {
    /// Makes `mutant` an input with other messages than the parent's, of up to `max_length` bytes.
    pub fn mutate_messages(
        &mut self,
        from: Messages,
        style: Style,
        max_length: usize,
        mutant: &mut Vec<u8>,
    ) {
        let Messages { parent, kept, donor } = from;
        let mut rest = parent[kept..].to_vec();
        let edits = if style.resizes && self.random.one_in(2) {
            1 + self.random.below(MAX_EDITS)
        } else {
            0
        };
        (0..edits).for_each(|_| edit(&mut rest, donor, &mut self.random));
        rest[0].opens_connection = parent[kept].opens_connection;

        let mut edited = Vec::new();
        if edits == 0 || self.random.one_in(2) {
            // The one behind the kept messages meets the server in a state that is known to be good.
            let at = if self.random.one_in(2) { 0 } else { self.random.below(rest.len()) };
            let material =
                Material { donor: self.random.pick(donor).bytes, focus: &[], max_length };
            self.mutate(rest[at].bytes, style, material, &mut edited);
            rest[at].bytes = &edited;
        }
        join_messages(parent[..kept].iter().copied().chain(rest), mutant);
        mutant.truncate(max_length);
    }
}

/// Makes one edit, which leaves at least one message.
fn edit<'a>(messages: &mut Vec<Message<'a>>, donor: &[Message<'a>], random: &mut Random) {
    let (at, gap) = (random.below(messages.len()), random.below(messages.len() + 1));
    let following = |message: Message<'a>| Message { opens_connection: false, ..message };
    match random.pick(&EDIT_CHOICES) {
        Edit::Drop if messages.len() > 1 => _ = messages.remove(at),
        Edit::Drop | Edit::Repeat => messages.insert(gap, following(messages[at])),
        Edit::Swap => {
            let other = random.below(messages.len());
            messages.swap(at, other);
        }
        Edit::InsertDonors => messages.insert(gap, following(*random.pick(donor))),
        Edit::Splice => {
            messages.truncate(gap);
            messages.extend(&donor[random.below(donor.len())..]);
        }
        Edit::Split => {
            let whole = messages[at].bytes;
            let middle = random.below(whole.len());
            let line_end = whole[middle..].iter().position(|&byte| byte == b'\n');
            let cut = line_end.filter(|_| random.one_in(2)).map_or(middle, |end| middle + end + 1);
            messages[at].bytes = &whole[..cut];
            messages.insert(at + 1, Message { bytes: &whole[cut..], opens_connection: false });
        }
        Edit::Reconnect if at > 0 => messages[at].opens_connection ^= true,
        Edit::Reconnect => messages.push(Message { opens_connection: true, ..*random.pick(donor) }),
    }
}

#[cfg(test)]
mod tests {
    use inscio_process::split_messages;

    use super::*;

    #[test]
    fn whole_messages_move_behind_the_kept_ones() {
        let input = |text: &str| {
            text.replace(' ', "\n--next-message--\n").replace('|', "\n--next-connection--\n")
        };
        let (parent, donor) = (input("login one two"), input("x y"));
        let [parent, donor] =
            [&parent, &donor].map(|it| Vec::from_iter(split_messages(it.as_bytes())));
        let (from, mut mutator) =
            (Messages { parent: &parent, kept: 1, donor: &donor }, Mutator::new(1));
        let mut mutants = vec![Vec::new(); 5000];
        let style = Style { max_edits: 2, resizes: true };
        mutants.iter_mut().for_each(|mutant| mutator.mutate_messages(from, style, 500, mutant));
        assert!(
            mutants.iter().all(|it| it.starts_with(input("login ").as_bytes()) && it.len() <= 500)
        );
        for wanted in
            ["two", "one one two", "two one", "one y two", "one x y", "o ne two", "one|two"]
        {
            assert!(mutants.contains(&input(&format!("login {wanted}")).into_bytes()), "{wanted}");
        }
    }
}
