//! System V shared memory that a run makes. A segment is a file in memory that has no name.

use crate::guest::kernel::Kernel;
use crate::guest::kernel::fs::Segment;
use crate::guest::prelude::*;
use crate::guest::process::NewMapping;

const PRIVATE_KEY: u32 = 0;
const CREATE: u32 = 0o1000;
const EXCLUSIVE: u32 = 0o2000;
const READ_ONLY: u32 = 0o10_000;
const REMOVE: u32 = 0;
/// Far above the ids that the real kernel gives out first.
const FIRST_ID: u64 = 1 << 30;

impl Kernel {
    pub fn segment_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, ..] = arguments;
        Some(match number {
            nr::SHMGET => self.get_segment(first as u32, second, third as u32),
            nr::SHMAT if second == 0 && third as u32 & !READ_ONLY == 0 => {
                self.attach(first, third as u32 == 0)
            }
            nr::SHMDT => self.detach(first),
            nr::SHMCTL if second as u32 == REMOVE => self.segment(first).map(|segment| {
                segment.is_removed = true;
                0
            }),
            _ => return None,
        })
    }

    /// The segment with this `id`. How long a removed one lasts depends on who has it attached.
    fn segment(&mut self, id: u64) -> Result<&mut Segment> {
        let (user, index) = (
            self.process.settings.credentials.user.effective,
            u64::from(id as u32).wrapping_sub(FIRST_ID),
        );
        self.files
            .segments
            .get_mut(index as usize)
            .filter(|it| !it.is_removed && it.owner == user)
            .ok_or(Stop::Unsupported)
    }

    fn get_segment(&mut self, key: u32, size: u64, flags: u32) -> Reply {
        const FOR_OWNER: u32 = 0o600;
        unsupported_if(flags & !(CREATE | EXCLUSIVE | 0o777) != 0)?;
        let is_it = |it: &Segment| key != PRIVATE_KEY && it.key == key && !it.is_removed;
        if let Some(index) = self.files.segments.iter().position(is_it) {
            fail_if(flags & (CREATE | EXCLUSIVE) == CREATE | EXCLUSIVE, EEXIST)?;
            let id = FIRST_ID + index as u64;
            unsupported_if(flags & 0o111 != 0)?;
            return fail_if(size > self.segment(id)?.size, EINVAL).map(|()| id);
        } else if key != PRIVATE_KEY {
            unsupported_if(sys::simple(nr::SHMGET, [key.into()]) != Err(ENOENT))?;
            fail_if(flags & CREATE == 0, ENOENT)?;
        }
        fail_if(size == 0, EINVAL)?;
        unsupported_if(flags & FOR_OWNER != FOR_OWNER || size > self.process.memory.max_mapping)?;
        let stat = Stat { mode: S_IFREG, ..Stat::default() };
        let node = self.files.add_new_node(stat, self.machine.input_descriptor)?;
        self.resize_node(node, page_up(size))?;
        let owner = self.process.settings.credentials.user.effective;
        self.files.segments.push(Segment { key, node, size, owner, is_removed: false })?;
        Ok(FIRST_ID + self.files.segments.len() as u64 - 1)
    }

    fn attach(&mut self, id: u64, may_write: bool) -> Reply {
        let Segment { node, size, .. } = *self.segment(id)?;
        let (length, protection) = (page_up(size), if may_write { READ_WRITE } else { PROT_READ });
        self.process.check_growth(length, 0)?;
        let start = self.map_node(node, 0, NewMapping { place: None, length, protection }, true)?;
        self.process
            .memory
            .regions
            .change(start..start + length, |it| it.may_write_file = may_write)?;
        Ok(start)
    }

    fn detach(&mut self, start: u64) -> Reply {
        let region = self.process.memory.regions.at(start).filter(|it| it.file_start == start);
        let segment =
            self.files.segments.iter().find(|it| Some(it.node) == region.and_then(|it| it.node));
        let range = start..start + page_up(segment.ok_or(Stop::Unsupported)?.size);
        unsupported_if(
            !self.process.memory.regions.cover(range.clone(), |it| it.file_start == start),
        )?;
        self.unmap(range).map(|()| 0)
    }
}
