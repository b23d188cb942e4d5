//! How an input is cut into pieces, where it arrives over time: on a socket, in a pipe or at a
//! terminal. The agent and the real sender must cut it alike, so both do it here.

use core::ops::Range;

/// What stands between two messages of a network input.
pub const NEXT_MESSAGE: &[u8] = b"\n--next-message--\n";
/// The same, if the next one goes over a new connection.
pub const NEXT_CONNECTION: &[u8] = b"\n--next-connection--\n";
/// The most connections that one input opens. Further messages go over the last.
pub const MAX_CONNECTIONS: usize = 16;

/// How much is written to a pipe at a time: all that it holds.
pub const PIPE_PIECE: usize = 64 << 10;
/// How much is typed at a time: a little less than a terminal holds.
const MAX_KEYS: usize = 4000;

/// The length of the first message in `input`, and the separator that follows it, if one does.
pub fn first_message(input: &[u8]) -> (usize, Option<&'static [u8]>) {
    let separator_at = |at: usize| {
        let mut separators = [NEXT_MESSAGE, NEXT_CONNECTION].into_iter();
        Some((at, Some(separators.find(|it| input[at..].starts_with(it))?)))
    };
    let mut line_ends = (0..input.len()).filter(|&at| input[at] == b'\n');
    line_ends.find_map(separator_at).unwrap_or((input.len(), None))
}

/// The kernel's `termios2`. Its `termios` is the same without the speeds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct TerminalModes {
    /// `c_iflag`.
    pub input: u32,
    /// `c_oflag`.
    pub output: u32,
    /// `c_cflag`.
    pub control: u32,
    /// `c_lflag`.
    pub local: u32,
    /// `c_line`.
    pub discipline: u8,
    /// `c_cc`.
    pub characters: [u8; 19],
    /// `c_ispeed` and `c_ospeed`.
    pub speeds: [u32; 2],
}

const ISTRIP: u32 = 0x20;
const PARMRK: u32 = 0x8;
const INLCR: u32 = 0x40;
const IGNCR: u32 = 0x80;
const ICRNL: u32 = 0x100;
const IUCLC: u32 = 0x200;
const IXON: u32 = 0x400;

const ISIG: u32 = 1;
const ICANON: u32 = 2;
const IEXTEN: u32 = 0x8000;
const EXTPROC: u32 = 0x1_0000;

/// Places in `characters`.
const VEOF: usize = 4;
const VTIME: usize = 5;
const VMIN: usize = 6;
const VEOL: usize = 11;
const VEOL2: usize = 16;
/// `VINTR`, `VQUIT` and `VSUSP`.
const SIGNAL_KEYS: [usize; 3] = [0, 1, 10];
/// `VSTART` and `VSTOP`.
const FLOW_KEYS: [usize; 2] = [8, 9];
/// `VERASE`, `VKILL` and `VEOF`.
const EDITING_KEYS: [usize; 3] = [2, 3, VEOF];
/// `VREPRINT`, `VWERASE` and `VLNEXT`.
const EXTENDED_KEYS: [usize; 3] = [12, 14, 15];

/// What is typed next. The program can read it as soon as it has been typed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keys {
    /// The bytes of the input.
    pub typed: Range<usize>,
    /// The key for the end of a file, if that follows them to end the line.
    pub end_of_file: Option<u8>,
    /// How many bytes of the input that uses up.
    pub used: usize,
}

impl TerminalModes {
    /// Whether the terminal gives the program whole lines.
    pub fn is_canonical(&self) -> bool {
        self.local & ICANON != 0
    }

    /// Whether a carriage return arrives as a line feed.
    pub fn turns_returns(&self) -> bool {
        self.input & ICRNL != 0
    }

    /// Whether all other bytes of [`Keys`] arrive as they are.
    pub fn is_usual(&self) -> bool {
        self.input & (ISTRIP | PARMRK | INLCR | IUCLC) == 0
            && self.local & EXTPROC == 0
            && (!self.is_canonical() || self.characters[VEOF] != 0)
    }

    /// How many bytes a read waits for, and for how many tenths of a second.
    pub fn patience(&self) -> (u8, u8) {
        if self.is_canonical() { (1, 0) } else { (self.characters[VMIN], self.characters[VTIME]) }
    }

    /// What to type next, if `rest` is left of the input. A byte that the terminal would act on, and
    /// not pass to the program, is left out. It ends the line, as the end of the input does.
    pub fn next_keys(&self, rest: &[u8]) -> Keys {
        let is_skipped = |byte: &&u8| !self.is_canonical() && self.acts_on(**byte);
        let start = rest.iter().take_while(is_skipped).count();
        let end = rest.len().min(start + MAX_KEYS);
        let end_of_file = self.is_canonical().then_some(self.characters[VEOF]);
        match (start..end).find(|&at| self.acts_on(rest[at]) || self.ends_line(rest[at])) {
            Some(at) if self.acts_on(rest[at]) => {
                Keys { typed: start..at, end_of_file, used: at + 1 }
            }
            Some(at) => Keys { typed: start..at + 1, end_of_file: None, used: at + 1 },
            None => Keys { typed: start..end, end_of_file, used: end },
        }
    }

    fn has(&self, local: u32) -> bool {
        self.local & local == local
    }

    /// A key that is 0 is turned off.
    fn is_key(&self, byte: u8, keys: &[usize]) -> bool {
        byte != 0 && keys.iter().any(|&key| self.characters[key] == byte)
    }

    fn acts_on(&self, byte: u8) -> bool {
        self.has(ISIG) && self.is_key(byte, &SIGNAL_KEYS)
            || self.input & IXON != 0 && self.is_key(byte, &FLOW_KEYS)
            || self.has(ICANON) && self.is_key(byte, &EDITING_KEYS)
            || self.has(ICANON | IEXTEN) && self.is_key(byte, &EXTENDED_KEYS)
            || self.input & IGNCR != 0 && byte == b'\r'
    }

    fn ends_line(&self, byte: u8) -> bool {
        self.turns_returns() && byte == b'\r'
            || self.has(ICANON) && (byte == b'\n' || self.is_key(byte, &[VEOL]))
            || self.has(ICANON | IEXTEN) && self.is_key(byte, &[VEOL2])
    }
}
