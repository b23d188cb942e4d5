//! A file's attributes, and those of the file system that it lies in.

use super::files::{Backing, FileId, INPUT, Node, Origin};
use super::open_file::{Object, OpenFile};
use crate::guest::kernel::Kernel;
use crate::guest::linux::{Area, RealFile};
use crate::guest::prelude::*;

impl Kernel {
    pub fn stat_of_node(&mut self, index: u16) -> Stat {
        let Node { mut stat, backing, .. } = *self.files.node(index);
        if backing == Backing::Input {
            stat.set_dense_size(self.input.length());
        } else if matches!(stat.kind(), S_IFIFO | S_IFSOCK) {
            stat.set_dense_size(0);
        }
        if index == INPUT { self.repeatable(stat, 1) } else { stat }
    }

    /// Hides the identity of a file that is made anew for each process, if the campaign is seeded.
    pub fn repeatable(&self, stat: Stat, inode: u64) -> Stat {
        if Host.setup.date == 0 { stat } else { Stat { device: 1, inode, ..stat } }
    }

    pub fn stat_of(&mut self, file: FileId) -> Result<Stat> {
        match file {
            FileId::Real(real) => Ok(self.real.stat(real)),
            FileId::Node(node) => Ok(self.stat_of_node(node)),
            FileId::Open(index) => self.stat_of_file(self.files.open[usize::from(index)]),
            FileId::Proc(file) => self.stat_in_proc(file),
        }
    }

    /// As `stat_of`, for a caller that needs no size. The input's would make the run depend on it.
    pub fn attributes_of(&mut self, file: FileId) -> Result<Stat> {
        if let FileId::Node(node) = file {
            Ok(self.files.node(node).stat)
        } else {
            self.stat_of(file)
        }
    }

    pub fn stat_of_file(&mut self, file: OpenFile) -> Result<Stat> {
        match (file.object, file.location) {
            (Object::Node(node), _) => Ok(self.stat_of_node(node)),
            (Object::Output(stream), _) => {
                let mut stat =
                    self.machine.outputs[usize::from(stream)].ok_or(Stop::Unsupported)?;
                stat.set_dense_size(self.files.output_sizes[usize::from(stream)]);
                Ok(self.repeatable(stat, 2 + u64::from(stream)))
            }
            (
                Object::Pipe(node) | Object::Pair { from: node, .. } | Object::Netlink { node, .. },
                _,
            ) => Ok(self.stat_of_node(node)),
            (_, Some(location)) => self.stat_of(location.file),
            (_, None) => Ok(sys::fstat(file.real.into())?),
        }
    }

    /// The attributes of a file that the process makes in no folder, and that is like `real`.
    pub fn stat_for_new(&mut self, real: u32) -> Result<Stat> {
        let (like, who) = (self.real.by_descriptor(real)?, self.process.settings.credentials);
        let (user, group) = (who.user.file_system, who.group.file_system.into());
        Ok(Stat { user, group, times: [self.clock.file_time(); 3], ..self.real.stat(like) })
    }

    /// The `S_IFMT` bits of a file's mode.
    pub fn kind_of(&mut self, file: FileId) -> Result<u32> {
        match file {
            FileId::Node(node) => Ok(self.files.node(node).stat.kind()),
            FileId::Proc(file) => Ok(file.kind()),
            _ => Ok(self.stat_of(file)?.kind()),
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

    /// The real file that `file` is, or that its node stands for.
    pub fn real_file(&mut self, file: FileId) -> Option<RealFile> {
        match file {
            FileId::Real(real) => Some(real),
            FileId::Node(node) => match self.files.node(node).origin {
                Origin::Itself(real) => Some(real),
                _ => None,
            },
            _ => None,
        }
    }

    /// That, or else a real file in the same mount.
    pub fn real_neighbour(&mut self, file: FileId) -> Result<RealFile> {
        match file {
            FileId::Real(real) => Ok(real),
            FileId::Node(node) => match self.files.node(node).origin {
                Origin::Itself(real) | Origin::Below(real) => Ok(real),
                Origin::None => self.real.by_descriptor(self.files.node(node).real),
            },
            FileId::Open(index) => {
                self.real.by_descriptor(self.files.open[usize::from(index)].real)
            }
            FileId::Proc(_) => self.real_process_folder(),
        }
    }

    pub fn file_system_of(&mut self, file: FileId) -> Result<FileSystem> {
        let real = self.real_neighbour(file)?;
        self.real.file_system(real)
    }

    pub fn mount_of(&mut self, file: FileId) -> Result<u64> {
        let real = self.real_neighbour(file)?;
        self.real.mount(real)
    }

    /// Hands the run over unless two files lie in one mount. The containment has mounts where the
    /// machine has none, so it is not known whether a call would fail for that.
    pub fn check_same_mount(&mut self, first: FileId, second: FileId) -> Result {
        unsupported_if(first != second && self.mount_of(first)? != self.mount_of(second)?)
    }

    /// Whether it is one of the kernel's controls, which do not store what is written to them.
    pub fn is_kernels(&self, file: FileId) -> bool {
        match file {
            FileId::Real(real) => self.real.area(real) != Area::Storage,
            FileId::Proc(_) => true,
            FileId::Node(_) | FileId::Open(_) => false,
        }
    }

    /// What `statx` says. The real kernel gives what `stat` lacks, such as the time of birth.
    pub fn extended_stat_of(&mut self, file: FileId, wanted: u32) -> Result<ExtendedStat> {
        let (stat, real) = (self.stat_of(file)?, self.real_neighbour(file)?);
        let answer = self.real.extended_stat(real, wanted)?;
        let is_itself = self.real_file(file).is_some();
        let [accessed, modified, changed] = stat.times;
        let device = stat.device;
        let born = if let FileId::Node(node) = file { self.files.node(node).born } else { None };
        Ok(ExtendedStat {
            attributes: if is_itself { answer.attributes } else { 0 },
            links: stat.links as u32,
            user: stat.user,
            group: stat.group as u32,
            mode: stat.mode,
            inode: stat.inode,
            size: stat.size,
            blocks: stat.blocks,
            times: [accessed, born.unwrap_or(answer.times[1]), changed, modified],
            device: [device >> 8 & 0xfff, device & 0xff | device >> 12 & 0xf_ff00]
                .map(|it| it as u32),
            ..answer
        })
    }
}
