//! The text of the files in a process's folder in `/proc`.

use core::fmt::Write;

use super::files::{FileId, TRANSIT};
use super::open_file::{Object, OpenFile};
use super::proc::{Item, ProcFile};
use crate::guest::kernel::Kernel;
use crate::guest::linux::{InputSocket, RealFile};
use crate::guest::prelude::*;

/// Writes the text of a file to `Kernel::proc_text`.
type Generator = fn(&mut Kernel, ProcFile) -> Result;

const NAME: &[u8] = b"comm";
const OOM_ADJUSTMENT: &[u8] = b"oom_score_adj";
/// Those of them that can be written.
pub const WRITABLE: [&[u8]; 2] = [NAME, OOM_ADJUSTMENT];

/// The files whose text the agent writes. Each has the size 0. Its text is made
/// whenever the program reads from its start.
pub const TEXT_FILES: [(&[u8], Generator); 10] = [
    (b"cmdline", Kernel::describe_arguments),
    (NAME, Kernel::describe_name),
    (b"environ", |kernel, _| {
        unsupported_if(kernel.machine.input_word.pointer != 0)?;
        kernel.print_memory(
            kernel.process.attributes.strings[2]..kernel.process.attributes.strings[3],
        )
    }),
    (b"io", |kernel, _| kernel.real_text(b"io").and_then(|form| kernel.proc_text.add(&form))),
    (b"limits", Kernel::describe_limits),
    (b"maps", Kernel::describe_mappings),
    (OOM_ADJUSTMENT, |kernel, _| {
        kernel.oom_adjustment().and_then(|it| kernel.proc_text.print(format_args!("{it}\n")))
    }),
    (b"stat", Kernel::describe_briefly),
    (b"statm", Kernel::describe_sizes),
    (b"status", Kernel::describe_status),
];

const MAX_TEXT: usize = 2 << 20;
const MAX_FORM: usize = 16 << 10;

/// The text of a file that is being made.
pub struct ProcText(pub(super) List<u8, MAX_TEXT>);

impl ProcText {
    pub(super) fn add(&mut self, bytes: &[u8]) -> Result {
        Ok(self.0.extend(bytes)?)
    }

    pub(super) fn print(&mut self, text: core::fmt::Arguments<'_>) -> Result {
        self.write_fmt(text).map_err(|_| Stop::Unsupported)
    }
}

impl Write for ProcText {
    fn write_str(&mut self, text: &str) -> core::fmt::Result {
        self.0.extend(text.as_bytes()).map_err(|Full| core::fmt::Error)
    }
}

pub(super) fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split_inclusive(|&byte| byte == b'\n')
}

/// A decimal number. The kernel would read one that starts with a zero as octal.
fn small_number(text: &[u8]) -> Result<i16> {
    let digits = core::str::from_utf8(text.trim_ascii())
        .ok()
        .filter(|it| *it == "0" || !it.trim_start_matches(['-', '+']).starts_with('0'));
    digits.and_then(|it| it.parse().ok()).ok_or(Stop::Unsupported)
}

impl Kernel {
    /// Makes the text of a file that is about to be read from its start, as the contents of `node`.
    pub fn refresh_proc_text(&mut self, open: OpenFile, node: u16) -> Result {
        if open.offset > 0 && self.node_size(node) > 0 {
            return Ok(());
        }
        self.proc_text.0.clear();
        match open.location.map(|it| it.file) {
            Some(FileId::Real(file)) => self.describe_sockets(file)?,
            Some(FileId::Proc(file)) => match self.check_own(file).map(|()| file.item)? {
                Item::DescriptorInfo(number) => self.describe_descriptor(number.into())?,
                Item::Text(index) => TEXT_FILES[usize::from(index)].1(self, file)?,
                _ => return Err(Stop::Unsupported),
            },
            _ => return Err(Stop::Unsupported),
        }
        self.process.memory.write_bytes(TRANSIT.start, &self.proc_text.0)?;
        self.resize_node(node, 0)?;
        self.write_node(node, 0, TRANSIT.start, self.proc_text.0.len() as u64).map(drop)
    }

    /// What the real process had in the file `name` when a run first asked.
    pub(super) fn real_text(&mut self, name: &[u8]) -> Result<List<u8, MAX_FORM>> {
        let (folder, mut text) = (self.real_process_folder()?, List::new());
        let file = self.real.look_up(folder, name)?.ok_or(Stop::Unsupported)?;
        text.extend(self.real.text_of(file)?)?;
        Ok(text)
    }

    /// The text of `fdinfo/NUMBER`, for a descriptor of which it has only the first four lines.
    fn describe_descriptor(&mut self, number: u64) -> Result {
        let closes = self.process.descriptors.get(number).map_err(|_| ENOENT)?.close_on_exec;
        let (file, id) = (*self.open_file(number)?, self.locate_descriptor(number)?.file);
        let (stat, mount) = (self.stat_of(id)?, self.mount_of(id)?);
        let is_plain = file.object.is_file() || file.object.is_device() || stat.kind() == S_IFIFO;
        unsupported_if(!is_plain || self.files.locks.get().is_locked(stat.identity()))?;
        let (offset, inode) = (file.offset, stat.inode);
        let flags = file.flags | if closes { O_CLOEXEC } else { 0 };
        self.proc_text.print(format_args!(
            "pos:\t{offset}\nflags:\t0{flags:o}\nmnt_id:\t{mount}\nino:\t{inode}\n"
        ))
    }

    /// The text of a list of sockets in `net`: the real ones, and both ends of the input's connection.
    fn describe_sockets(&mut self, file: RealFile) -> Result {
        let family = match self.real.name(file) {
            b"tcp" => INET,
            b"tcp6" => INET6,
            name if name.starts_with(b"udp") => 0,
            _ => return Err(Stop::Unsupported),
        };
        unsupported_if(
            !self.files.bound.is_empty()
                || self.files.has_closed_socket
                || self.network.opened > 1
                || self.network.has_hung_up(),
        )?;
        self.proc_text.add(self.real.text_of(file)?)?;
        let InputSocket { own, peer, is_connected, .. } = self.machine.input_socket;
        let Some(stream) = self.files.in_use().find(|it| it.object == Object::Stream(0)).copied()
        else {
            return Ok(());
        };
        if is_connected || own.family() != family {
            return Ok(());
        }
        let (user, inode) =
            (self.machine.namespace.agent.user.file_system, self.stat_of_file(stream)?.inode);
        for (ends, inode) in [([own, peer], inode), ([peer, own], inode + 1)] {
            let number = lines(&self.proc_text.0).count() - 1;
            self.proc_text.print(format_args!("{number:4}:"))?;
            for end in ends {
                self.proc_text.add(b" ")?;
                for &word in end.host().as_chunks().0 {
                    self.proc_text.print(format_args!("{:08X}", u32::from_le_bytes(word)))?;
                }
                self.proc_text.print(format_args!(":{:04X}", end.port().unwrap_or(0)))?;
            }
            // It is established, with empty queues and no timer.
            self.proc_text.print(format_args!(" 01 00000000:00000000 00:00000000 00000000 {user:5}        0 {inode} 1 0000000000000000 20 0 0 10 -1\n"))?;
        }
        Ok(())
    }

    /// The place of the thread that a file is about, which for the process's own is its first.
    pub(super) fn thread_of(&self, file: ProcFile) -> Result<usize> {
        let id = u64::from(if file.thread == 0 { file.process } else { file.thread });
        self.process.threads.all.iter().position(|it| it.id == id).ok_or(Stop::Unsupported)
    }

    pub(super) fn print_name(&mut self, file: ProcFile) -> Result {
        let name = self.process.threads.all[self.thread_of(file)?].name;
        self.proc_text.add(name.split(|&byte| byte == 0).next().unwrap_or_default())
    }

    pub(super) fn describe_name(&mut self, file: ProcFile) -> Result {
        self.print_name(file).and_then(|()| self.proc_text.add(b"\n"))
    }

    fn print_memory(&mut self, Range { start, end }: Range<u64>) -> Result {
        self.proc_text
            .add(self.process.memory.bytes(start, end - start).map_err(Stop::unless_error)?)
    }

    fn describe_arguments(&mut self, _: ProcFile) -> Result {
        let [start, end, ..] = self.process.attributes.strings;
        // A program that has put a title over the last terminator gets other rules.
        unsupported_if(
            self.machine.input_word.pointer != 0
                || !matches!(self.process.memory.read::<u8>(end - 1), Ok(0)),
        )?;
        self.print_memory(start..end)
    }

    fn oom_adjustment(&mut self) -> Result<i16> {
        self.process
            .attributes
            .oom_adjustment
            .map_or_else(|| small_number(&self.real_text(OOM_ADJUSTMENT)?), Ok)
    }

    /// Takes what the program writes to one of the [`WRITABLE`] files.
    pub fn write_proc_text(&mut self, open: OpenFile, from: u64, length: u64) -> Reply {
        let Some(FileId::Proc(file)) = open.location.map(|it| it.file) else {
            return Err(Stop::Unsupported);
        };
        self.check_own(file)?;
        if !matches!(file.item, Item::Text(index) if TEXT_FILES[usize::from(index)].0 == NAME) {
            return self.adjust_oom_score(from, length);
        }
        let (thread, mut name) = (self.thread_of(file)?, [0; 16]);
        let given = self.process.memory.bytes(from, length.min(name.len() as u64 - 1))?;
        name[..given.len()].copy_from_slice(given);
        self.process.threads.all[thread].name = name;
        Ok(length)
    }

    /// Lowering the value may need a privilege.
    fn adjust_oom_score(&mut self, from: u64, length: u64) -> Reply {
        const MAX_ADJUSTMENT: i16 = 1000;
        const MAX_LENGTH: u64 = 12;
        unsupported_if(length > MAX_LENGTH || self.process.settings.credentials.has_changed)?;
        let new = small_number(self.process.memory.bytes(from, length)?)?;
        unsupported_if(
            !(small_number(&self.real_text(OOM_ADJUSTMENT)?)?..=MAX_ADJUSTMENT).contains(&new),
        )?;
        self.process.attributes.oom_adjustment = Some(new);
        Ok(length)
    }

    fn describe_limits(&mut self, _: ProcFile) -> Result {
        /// The columns of the soft and the hard limit.
        const VALUES: Range<usize> = 26..68;
        let form = self.real_text(b"limits")?;
        let mut lines = lines(&form);
        self.proc_text.add(lines.next().unwrap_or_default())?;
        for (line, limits) in lines.zip(self.process.attributes.limits) {
            self.proc_text.add(line.get(..VALUES.start).ok_or(Stop::Unsupported)?)?;
            for limit in limits {
                match limit {
                    u64::MAX => self.proc_text.print(format_args!("{:20} ", "unlimited"))?,
                    _ => self.proc_text.print(format_args!("{limit:<20} "))?,
                }
            }
            self.proc_text.add(line.get(VALUES.end..).ok_or(Stop::Unsupported)?)?;
        }
        Ok(())
    }
}
