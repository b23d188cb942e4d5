//! The files in `/proc` that sum a process up: `maps`, `statm`, `stat` and `status`.
//!
//! Which lines and fields a file has depends on the kernel. So the real process's file serves as the
//! form, and the model fills in what it knows. The rest are counters that no two runs agree on anyway,
//! such as page faults, and settings that no run can change.

use super::files::{FileId, Node};
use super::names::Location;
use super::proc::ProcFile;
use super::proc_text::{ProcText, lines};
use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::linux::Path;
use crate::guest::prelude::*;
use crate::guest::process::{DEFAULT, IGNORE, Ids, Region, bit};

impl Kernel {
    /// The regions that the program knows of, with as much of its stack as has been used.
    fn own_regions(&self) -> impl Iterator<Item = Region> {
        /// How much of a stack there is at a program's start, at least.
        const MIN_STACK: u64 = 132 << 10;
        let (memory, stack) = (&self.process.memory, self.process.memory.bounds.stack());
        let first_thread = match self.process.threads.current {
            0 => cpu::stack_pointer(),
            _ => self.process.threads.all[0].context.general[reg::RSP],
        };
        let lowest =
            Some(page_down(first_thread)).filter(|it| stack.contains(it)).unwrap_or(stack.end);
        let unused = stack.start..lowest.min(stack.end.saturating_sub(MIN_STACK));
        let used = move |it: &Region| Region {
            start: if unused.contains(&it.start) { unused.end } else { it.start },
            ..*it
        };
        memory
            .regions
            .all()
            .iter()
            .filter(|it| !it.is_agents)
            .map(used)
            .filter(|it| it.start < it.end)
    }

    pub(super) fn describe_mappings(&mut self, _: ProcFile) -> Result {
        const NAME_COLUMN: usize = 73;
        let (folder, mut next) = (self.real_process_folder()?, 0);
        let real_maps = self.real.look_up(folder, b"maps")?.ok_or(Stop::Unsupported)?;
        let (bounds, vdso) =
            (*self.process.memory.bounds, Host.setup.auxiliary_value(AT_SYSINFO_EHDR));
        while let Some(mut region) = { self.own_regions().find(|it| it.start >= next) } {
            // What the agent keeps apart, the kernel may not.
            let seen = |it: &Region| (it.protection, it.is_shared, it.inode, it.file_start);
            while let Some(above) = self.process.memory.regions.at(region.end)
                && !above.is_agents
                && seen(&above) == seen(&region)
                && above.start != bounds.lowest_break
            {
                region.end = above.end;
            }
            let Region { start, end, protection, is_shared, .. } = region;
            let letter = |bit, letter| if protection & bit != 0 { letter } else { '-' };
            let [r, w, x] =
                [letter(PROT_READ, 'r'), letter(PROT_WRITE, 'w'), letter(PROT_EXEC, 'x')];
            let (kind, offset) = (
                if is_shared { 's' } else { 'p' },
                if region.has_file { region.offset() } else { 0 },
            );
            let own_file =
                region.node.map_or(Ok(Path::new(b"")?), |node| self.describe_mapped(node))?;
            let text = &mut self.proc_text;
            let line_start = text.0.len();
            text.print(format_args!("{start:08x}-{end:08x} {r}{w}{x}{kind} {offset:08x} "))?;
            let description: &[u8] = match region {
                Region { node: Some(_), .. } => own_file.text(),
                Region { has_file: true, inode, .. } => self.real.mapped_file(real_maps, inode)?,
                Region { is_shared: true, .. } => b"00:01 1 /dev/zero (deleted)",
                _ if end == bounds.stack_end => b"00:00 0 [stack]",
                _ if start < self.process.memory.usage.program_break
                    && bounds.lowest_break < end =>
                {
                    b"00:00 0 [heap]"
                }
                _ if Some(start) == vdso => b"00:00 0 [vdso]",
                _ => b"00:00 0 ",
            };
            let mut fields = description.split_inclusive(|&byte| byte == b' ');
            let (numbers, name) =
                description.split_at(fields.by_ref().take(2).map(<[u8]>::len).sum());
            text.add(numbers)?;
            while !name.is_empty() && text.0.len() < line_start + NAME_COLUMN {
                text.add(b" ")?;
            }
            text.add(name.trim_ascii_start()).and_then(|()| text.add(b"\n"))?;
            next = end;
        }
        Ok(())
    }

    /// The device, the inode number and the name that `maps` has for a node.
    fn describe_mapped(&mut self, node: u16) -> Result<Path> {
        let Node { stat, place, .. } = *self.files.node(node);
        let name = self
            .path_of(Location { file: FileId::Node(node), place })
            .map_err(Stop::unless_error)?;
        let (major, minor) =
            (stat.device >> 8 & 0xfff, stat.device & 0xff | stat.device >> 12 & 0xf_ff00);
        let start = self.proc_text.0.len();
        self.proc_text.print(format_args!("{major:02x}:{minor:02x} {} ", stat.inode))?;
        let mut description = Path::new(&self.proc_text.0[start..])?;
        self.proc_text.0.truncate(start);
        Ok(description.append(name.text()).map(|()| description)?)
    }

    /// The bytes that are mapped, those of them that are private data, and about how many are resident.
    fn sizes(&self) -> [u64; 3] {
        let mapped: u64 = self.own_regions().map(|it| it.length()).sum();
        let data = self
            .own_regions()
            .filter(|it| it.is_writable() && !it.is_shared)
            .map(|it| it.length())
            .sum();
        let resident = Host.setup.resident.saturating_add_signed(self.process.memory.usage.mapped);
        [mapped, data, resident.min(mapped)]
    }

    pub(super) fn describe_sizes(&mut self, _: ProcFile) -> Result {
        let [mapped, data, resident] = self.sizes().map(|bytes| bytes / PAGE);
        let form = self.real_text(b"statm")?;
        let code = form.split(|&byte| byte == b' ').nth(3).ok_or(Stop::Unsupported)?;
        self.proc_text
            .print(format_args!("{mapped} {resident} {} ", resident.min(mapped - data)))?;
        self.proc_text.add(code).and_then(|()| self.proc_text.print(format_args!(" 0 {data} 0\n")))
    }

    /// The signals that are ignored, and those that are caught.
    fn signal_sets(&self) -> [u64; 2] {
        let with = |test: fn(u64) -> bool| {
            (1..=MAX_SIGNAL)
                .filter(|&it| test(self.process.signals.action(it).handler))
                .map(bit)
                .sum()
        };
        [with(|handler| handler == IGNORE), with(|handler| ![IGNORE, DEFAULT].contains(&handler))]
    }

    /// The text of `stat`, whose fields are numbered from 1 as in proc(5).
    pub(super) fn describe_briefly(&mut self, file: ProcFile) -> Result {
        const TICK: u64 = SECOND / 100;
        const OLD_SIGNALS: u64 = i32::MAX as u64;
        let index = self.thread_of(file)?;
        let (thread, attributes) = (self.process.threads.all[index], *self.process.attributes);
        let (member, bounds) = (*self.family.member(attributes.id), *self.process.memory.bounds);
        let ([mapped, _, resident], [ignored, caught]) = (self.sizes(), self.signal_sets());
        let form = self.real_text(b"stat")?;
        let behind_name = form.rsplit(|&byte| byte == b')').next().unwrap_or_default().trim_ascii();
        self.proc_text.print(format_args!("{} (", thread.id))?;
        self.print_name(file)?;
        self.proc_text.add(if index == self.process.threads.current { b") R" } else { b") S" })?;
        for (number, real) in (3..).zip(behind_name.split(|&byte| byte == b' ')).skip(1) {
            let value = match number {
                4 => member.parent,
                5 => member.group,
                6 => member.session,
                14 => self.process.work(&self.clock) / TICK,
                16 => attributes.childrens_work / TICK,
                15 | 17 => 0,
                18 => (20 + attributes.niceness) as u64,
                19 => attributes.niceness as u64,
                20 => self.process.threads.all.len() as u64,
                23 => mapped,
                24 => resident / PAGE,
                // Where the code and the data of a later program lie is hidden, as from a stranger.
                26 | 27 if attributes.program.is_some() => 1,
                45 | 46 if attributes.program.is_some() => 0,
                28 if attributes.program.is_some() => attributes.first_frame,
                31 => thread.pending & OLD_SIGNALS,
                32 => thread.blocked & OLD_SIGNALS,
                33 => ignored & OLD_SIGNALS,
                34 => caught & OLD_SIGNALS,
                38 if thread.id == attributes.id => member.exit_signal.into(),
                38 => u64::MAX,
                47 => bounds.lowest_break,
                48..=51 => attributes.strings[number - 48],
                _ => {
                    self.proc_text.add(b" ").and_then(|()| self.proc_text.add(real))?;
                    continue;
                }
            };
            self.proc_text.print(format_args!(" {}", value as i64))?;
        }
        self.proc_text.add(b"\n")
    }

    pub(super) fn describe_status(&mut self, file: ProcFile) -> Result {
        const MIN_TABLE_SIZE: u64 = 64;
        let index = self.thread_of(file)?;
        let (thread, id) = (self.process.threads.all[index], self.process.id());
        let (member, who) = (*self.family.member(id), self.process.settings.credentials);
        let ([mapped, data, resident], [ignored, caught]) = (self.sizes(), self.signal_sets());
        // The kernel escapes these in a name, and counts the filters.
        unsupported_if(
            thread.name.iter().any(|it| b"\n\\".contains(it))
                || self.process.attributes.filter.is_some(),
        )?;
        let form = self.real_text(b"status")?;
        for line in lines(&form) {
            let (label, real) =
                line.split_at(line.iter().position(|&byte| byte == b':').unwrap_or(0));
            self.proc_text.add(label)?;
            let text = &mut self.proc_text;
            let number = |text: &mut ProcText, value: u64| text.print(format_args!(":\t{value}\n"));
            let set = |text: &mut ProcText, bits: u64| text.print(format_args!(":\t{bits:016x}\n"));
            let size = |text: &mut ProcText, bytes: u64| {
                text.print(format_args!(":\t{:8} kB\n", bytes >> 10))
            };
            let ids = |text: &mut ProcText, Ids { real, effective, saved, file_system }| {
                text.print(format_args!(":\t{real}\t{effective}\t{saved}\t{file_system}\n"))
            };
            match label {
                b"Name" => text.add(b":\t").and_then(|()| self.describe_name(file)),
                b"Umask" => text.print(format_args!(":\t{:04o}\n", self.process.settings.umask)),
                b"State" if index != self.process.threads.current => text.add(b":\tS (sleeping)\n"),
                b"Tgid" | b"NStgid" => number(text, id),
                b"Pid" | b"NSpid" => number(text, thread.id),
                b"PPid" => number(text, member.parent),
                b"NSpgid" => number(text, member.group),
                b"NSsid" => number(text, member.session),
                b"Uid" => ids(text, who.user),
                b"Gid" => ids(text, who.group),
                b"Groups" if who.has_changed => {
                    text.add(b":\t")?;
                    let groups =
                        &self.files.groups.get()[who.groups.0 as usize..who.groups.1 as usize];
                    groups.iter().try_for_each(|group| text.print(format_args!("{group} ")))?;
                    text.add(if groups.is_empty() { b" \n" } else { b"\n" })
                }
                b"VmPeak" | b"VmSize" => size(text, mapped),
                b"VmHWM" | b"VmRSS" | b"RssAnon" => size(text, resident),
                b"RssFile" | b"RssShmem" => size(text, 0),
                b"VmLck" if self.process.memory.usage.locked.bytes != Host.setup.locked => {
                    Err(Stop::Unsupported)
                }
                // The table doubles as it grows.
                b"FDSize" => number(
                    text,
                    self.process.descriptors.end().next_power_of_two().max(MIN_TABLE_SIZE),
                ),
                b"Cpus_allowed" if self.process.attributes.has_chosen_processors => {
                    Err(Stop::Unsupported)
                }
                b"VmData" => size(text, data),
                b"Threads" => number(text, self.process.threads.all.len() as u64),
                b"SigPnd" => set(text, thread.pending),
                b"ShdPnd" => set(text, self.process.signals.pending),
                b"SigBlk" => set(text, thread.blocked),
                b"SigIgn" => set(text, ignored),
                b"SigCgt" => set(text, caught),
                b"CapInh" => set(text, who.inheritable),
                b"CapPrm" => set(text, who.permitted),
                b"CapEff" => set(text, who.effective),
                b"CapBnd" => set(text, who.bounding),
                b"CapAmb" => set(text, who.ambient),
                _ => text.add(real),
            }?;
        }
        Ok(())
    }
}
