//! A file's attributes, and what they let the program do.

use super::files::{Backing, Found, INPUT, Node};
use super::open_file::{Object, OpenFile};
use crate::guest::kernel::Kernel;
use crate::guest::linux::Path;
use crate::guest::prelude::*;

impl Kernel {
    pub fn stat_of_node(&mut self, index: u16) -> Stat {
        let Node { mut stat, backing, .. } = *self.files.node(index);
        if backing == Backing::Input {
            stat.set_dense_size(self.input.length());
        }
        if index == INPUT { self.repeatable(stat, 1) } else { stat }
    }

    /// Hides the identity of a file that is made anew for each process, if the campaign is seeded.
    pub fn repeatable(&self, stat: Stat, inode: u64) -> Stat {
        if Host.setup.date == 0 { stat } else { Stat { device: 1, inode, ..stat } }
    }

    pub fn stat_of(&mut self, found: Found) -> Result<Stat> {
        let stat = match found {
            Found::Real(stat) => stat,
            Found::Node(node) => self.stat_of_node(node),
            Found::Output(stream, _) => {
                let mut stat =
                    self.machine.outputs[usize::from(stream)].ok_or(Stop::Unsupported)?;
                stat.set_dense_size(self.files.output_sizes[usize::from(stream)]);
                self.repeatable(stat, 2 + u64::from(stream))
            }
        };
        Ok(if stat.kind() == S_IFDIR { self.files.with_changes(stat) } else { stat })
    }

    pub fn stat_of_file(&mut self, file: OpenFile) -> Result<Stat> {
        match file.object {
            Object::Node(node) => self.stat_of(Found::Node(node)),
            Object::Output(stream) => self.stat_of(Found::Output(stream, file.real)),
            Object::Pipe(node) | Object::Pair { from: node, .. } => {
                Ok(Stat { size: 0, blocks: 0, ..self.files.node(node).stat })
            }
            _ => self.stat_of(Found::Real(sys::fstat(file.real.into())?)),
        }
    }

    /// The attributes of a node, which the caller is about to change.
    pub fn change_attributes(&mut self, node: u16) -> &mut Stat {
        let now = self.clock.file_time();
        self.files.has_changes = true;
        let stat = &mut self.files.node(node).stat;
        stat.times[2] = now;
        stat
    }

    /// Fails unless the program may use what is at `path` in the `wanted` ways.
    pub fn check_permission(&mut self, path: &Path, found: Found, wanted: u32) -> Result {
        let stat = self.stat_of(found)?;
        let for_anyone = wanted * 0o111;
        let (user, is_real) = (self.process.user, matches!(found, Found::Real(_)));
        let is_granted = match () {
            () if wanted & MAY_WRITE == 0 && stat.mode & for_anyone == for_anyone => true,
            () if is_real && wanted == MAY_WRITE => {
                return Ok(self.real.check_writable(path).map(drop)?);
            }
            () if is_real => return Ok(path.check_access(wanted).map(drop)?),
            () if user.owns_all_files => {
                wanted & MAY_EXECUTE == 0 || stat.kind() == S_IFDIR || stat.mode & 0o111 != 0
            }
            () if stat.user == user.id && stat.mode >> 6 & wanted == wanted => true,
            () if stat.user == user.id && !user.has_capabilities => false,
            // It would depend on the user's groups, or on single capabilities.
            () => return Err(Stop::Unsupported),
        };
        if is_granted { Ok(()) } else { Err(EACCES.into()) }
    }
}
