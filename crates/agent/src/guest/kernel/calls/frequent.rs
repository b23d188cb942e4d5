//! Short ways through the calls that nearly every run makes: opening, examining and reading the
//! input file, and writing output that nobody keeps. Each gives what its family would give, and
//! returns `None` for anything out of the ordinary, which the family then deals with.

use super::open::implied_flags;
use super::transfer::BYTES_PER_FUEL;
use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::{Backing, FileId, INPUT, Location, Object, OpenFile};
use crate::guest::linux::RealFile;
use crate::guest::prelude::*;
use crate::guest::process::Folder;

/// No limit of the kernel's on an offset or a length is as low as this.
const MAX_USUAL_SIZE: u64 = 1 << 30;

impl Kernel {
    #[inline]
    pub fn frequent_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, fourth, ..] = arguments;
        match number {
            nr::READ if third < MAX_USUAL_SIZE && second < USER_END - third => {
                self.read_input_file(first, second, third)
            }
            nr::WRITE if third < MAX_USUAL_SIZE => self.drop_output(first, second, third),
            nr::OPENAT if third as u32 & !(O_CLOEXEC | O_LARGEFILE) == 0 => {
                self.open_input(second, third as u32)
            }
            nr::FSTAT => self.stat_open_file(first, second),
            nr::NEWFSTATAT
                if fourth == AT_EMPTY_PATH && self.process.memory.read::<u8>(second).ok()? == 0 =>
            {
                self.stat_open_file(first, third)
            }
            _ => None,
        }
    }

    fn open_input(&mut self, path: u64, flags: u32) -> Served {
        let settings = &self.process.settings;
        let is_usual = !self.files.has_changes
            && !settings.credentials.has_changed
            && !settings.is_landlocked
            && settings.root == Folder::Real(RealFile::ROOT)
            && self.process.memory.c_string(path).ok()? == &*self.machine.input_path;
        let node = self.files.node(INPUT);
        let location = Some(Location { file: FileId::Node(INPUT), place: node.place });
        let file = OpenFile::new(Object::Node(INPUT), node.real, flags | implied_flags());
        is_usual.then(|| self.add_file(OpenFile { location, ..file }))
    }

    fn stat_open_file(&mut self, number: u64, to: u64) -> Served {
        let file = *self.open_file(number).ok()?;
        let stat = self.stat_of_file(file);
        Some(stat.and_then(|stat| self.process.memory.write(to, stat)).map(|()| 0))
    }

    fn read_input_file(&mut self, number: u64, to: u64, length: u64) -> Served {
        let is_unchanged = self.files.node(INPUT).backing == Backing::Input;
        let file = self.open_file(number).ok()?;
        let is_usual = matches!(file.object, Object::Node(INPUT))
            && is_unchanged
            && file.may_read()
            && file.flags & O_PATH == 0
            && file.offset < MAX_USUAL_SIZE;
        let offset = is_usual.then_some(file.offset)?;
        let length = self.input.available(offset, length);
        Some(self.copy_input(offset, to, length).and_then(|()| self.note_moved(number, length)))
    }

    fn drop_output(&mut self, number: u64, from: u64, length: u64) -> Served {
        let file = self.open_file(number).ok()?;
        let (Object::Output(stream), offset) = (file.object, file.offset) else { return None };
        let is_usual = file.may_write()
            && file.flags & O_APPEND == 0
            && offset == self.files.output_sizes[usize::from(stream)]
            && offset < MAX_USUAL_SIZE
            && offset + length <= self.process.soft_limit(RLIMIT_FSIZE)
            && !self.keeps_output()
            && self.process.memory.readable(from, length) == length
            && from < USER_END;
        is_usual.then(|| {
            self.files.output_sizes[usize::from(stream)] += length;
            self.note_moved(number, length)
        })
    }

    fn note_moved(&mut self, number: u64, length: u64) -> Reply {
        self.clock.fuel.consume((length / BYTES_PER_FUEL) as i64);
        self.open_file(number)?.offset += length;
        Ok(length)
    }
}
