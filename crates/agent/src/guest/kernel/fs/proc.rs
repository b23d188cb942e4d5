//! A process's own folder in `/proc`.
//!
//! The real one would show the agent's memory, threads and descriptors, so the folder is made up
//! here. A few of its files are true of the program too, and lead to the real ones. The links to
//! descriptors and folders come from the model, and so does the text of the files in `proc_text`.
//! Any other name in it, and the folder of any other process, is handed over.

use super::files::FileId;
use super::listing::{Record, RecordWriter};
use super::names::{Location, Place};
use super::open_file::{Object, OpenFile};
use super::proc_text::{TEXT_FILES, WRITABLE};
use crate::guest::cpu;
use crate::guest::kernel::Kernel;
use crate::guest::linux::{Area, Path, RealFile};
use crate::guest::prelude::*;
use crate::guest::process::{Credentials, Folder};

/// What the real process has under these names is true of each of the program's too.
const TRUE_OF_PROGRAM: [&[u8]; 13] = [
    b"attr",
    b"cgroup",
    b"cpuset",
    b"gid_map",
    b"loginuid",
    b"mountinfo",
    b"mounts",
    b"net",
    b"sessionid",
    b"setgroups",
    b"uid_map",
    // These only until it starts another program, as a 32-bit one has done to take the agent in.
    b"auxv",
    b"exe",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Item {
    /// The links `self` and `thread-self`.
    OwnProcess,
    OwnThread,
    /// The folder of the process, or of one of its threads.
    Top,
    Threads,
    Descriptors,
    Descriptor(u16),
    DescriptorInfos,
    DescriptorInfo(u16),
    WorkingFolder,
    Root,
    /// The link to a program that a run has started.
    Program,
    /// The file at this place in `TEXT_FILES`.
    Text(u16),
}

/// The items that have a fixed name in the folder of a process.
const NAMED_ITEMS: [(&[u8], Item); 6] = [
    (b"task", Item::Threads),
    (b"fd", Item::Descriptors),
    (b"fdinfo", Item::DescriptorInfos),
    (b"cwd", Item::WorkingFolder),
    (b"root", Item::Root),
    (b"exe", Item::Program),
];

/// A file, folder or link that the agent makes up.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ProcFile {
    pub process: u32,
    /// The thread in whose folder it lies, or 0.
    pub thread: u32,
    pub(super) item: Item,
}

impl ProcFile {
    fn with(self, item: Item) -> Self {
        Self { item, ..self }
    }

    fn located(self) -> Option<Location> {
        Some(Location::nameless(FileId::Proc(self)))
    }

    /// The `S_IFMT` bits of its mode.
    pub fn kind(self) -> u32 {
        match self.item {
            Item::Top | Item::Threads | Item::Descriptors | Item::DescriptorInfos => S_IFDIR,
            Item::DescriptorInfo(_) | Item::Text(_) => S_IFREG,
            _ => S_IFLNK,
        }
    }

    /// A process may read and search all of its own folder that is made up here, and write a few files.
    pub fn check_permission(self, wanted: u32) -> Result {
        let allowed = match self.item {
            Item::Text(index) if WRITABLE.contains(&TEXT_FILES[usize::from(index)].0) => {
                MAY_READ | MAY_WRITE
            }
            _ if self.kind() == S_IFDIR => MAY_READ | MAY_EXECUTE,
            _ => MAY_READ,
        };
        unsupported_if(wanted & !allowed != 0)
    }

    /// A number that tells it from the others of its process.
    fn inode(self) -> u64 {
        const FIRST_INODE: u64 = 1 << 52;
        let (item, number) = match self.item {
            Item::Descriptor(number) => (1, number),
            Item::DescriptorInfo(number) => (2, number),
            Item::Text(index) => (3, index),
            Item::OwnProcess => (4, 0),
            Item::OwnThread => (5, 0),
            item => (6, NAMED_ITEMS.iter().take_while(|it| it.1 != item).count() as u16),
        };
        let owner = if self.thread == 0 { 2 * self.process } else { 2 * self.thread + 1 };
        cpu::to_word(FIRST_INODE | u64::from(owner) << 20 | item << 16 | u64::from(number))
    }
}

fn number(digits: &[u8]) -> Option<u32> {
    let is_plain = digits.iter().all(u8::is_ascii_digit) && !matches!(digits, [b'0', _, ..]);
    core::str::from_utf8(digits).ok().filter(|_| is_plain)?.parse().ok()
}

impl Kernel {
    fn own_folder(&self) -> ProcFile {
        ProcFile { process: self.process.id() as u32, thread: 0, item: Item::Top }
    }

    /// A process may have been handed a descriptor of another's folder.
    pub(super) fn check_own(&self, file: ProcFile) -> Result {
        unsupported_if(u64::from(file.process) != self.process.id())
    }

    fn real_proc_root(&mut self) -> Result<RealFile> {
        self.real.look_up(RealFile::ROOT, b"proc")?.ok_or(Stop::Unsupported)
    }

    /// The folder of the real process, in which the agent runs.
    pub fn real_process_folder(&mut self) -> Result<RealFile> {
        let root = self.real_proc_root()?;
        let link = self.real.look_up(root, b"self")?.ok_or(Stop::Unsupported)?;
        let mut name = List::<u8, MAX_NAME>::new();
        name.extend(self.real.link_target(link)?)?;
        self.real.look_up(root, &name)?.ok_or(Stop::Unsupported)
    }

    /// The made-up folder if `folder` is that of the real process, and otherwise `folder`.
    pub fn in_place_of_real_process(&self, folder: FileId) -> FileId {
        let FileId::Real(real) = folder else { return folder };
        let is_in_root =
            self.real.folder_of(real).map(|it| self.real.area(it)) == Some(Area::ProcRoot);
        if is_in_root && number(self.real.name(real)).is_some() {
            FileId::Proc(self.own_folder())
        } else {
            folder
        }
    }

    pub fn look_up_in_proc_root(
        &mut self,
        root: RealFile,
        name: &[u8],
    ) -> Result<Option<Location>> {
        let own = self.own_folder();
        let item = match (name, number(name)) {
            (b"self", _) => Item::OwnProcess,
            (b"thread-self", _) => Item::OwnThread,
            (_, Some(process)) if process == own.process => Item::Top,
            (_, Some(_)) => return Err(Stop::Unsupported),
            (_, None) => return self.look_up_real(root, name),
        };
        unsupported_if(root != self.real_proc_root()?)?;
        Ok(own.with(item).located())
    }

    pub fn look_up_in_proc(&mut self, folder: ProcFile, name: &[u8]) -> Result<Option<Location>> {
        self.check_own(folder)?;
        if folder.item == Item::Top {
            return self.look_up_in_process(folder, name);
        }
        let Some(number) = number(name) else { return Ok(None) };
        let found = match folder.item {
            Item::Threads => {
                let exists = self.process.threads.all.iter().any(|it| it.id == number.into());
                exists.then_some(ProcFile { thread: number, item: Item::Top, ..folder })
            }
            _ if self.open_file(number.into()).is_err() => None,
            Item::Descriptors => Some(folder.with(Item::Descriptor(number as u16))),
            _ => Some(folder.with(Item::DescriptorInfo(number as u16))),
        };
        Ok(found.and_then(ProcFile::located))
    }

    fn look_up_in_process(&mut self, folder: ProcFile, name: &[u8]) -> Result<Option<Location>> {
        let is_later_program = self.process.attributes.program.is_some() || cpu::is_32_bit();
        if let Some(&(_, item)) = NAMED_ITEMS
            .iter()
            .find(|it| it.0 == name && (it.1 != Item::Program || is_later_program))
        {
            return Ok(folder
                .with(item)
                .located()
                .filter(|_| item != Item::Threads || folder.thread == 0));
        } else if let Some(index) = TEXT_FILES.iter().position(|it| it.0 == name) {
            return Ok(folder.with(Item::Text(index as u16)).located());
        }
        let is_true = TRUE_OF_PROGRAM.contains(&name)
            && !(name == b"auxv" && is_later_program)
            // Paths in them start at the real root.
            && self.process.settings.root == Folder::Real(RealFile::ROOT);
        let real = self.real_process_folder()?;
        let found = self.look_up_real(real, name)?;
        // A thread's folder has some names that its process's lacks.
        unsupported_if(!is_true && (found.is_some() || folder.thread != 0)).map(|()| found)
    }

    /// Whether it is a file in `net` that lists sockets, where the real one has not the run's.
    pub fn lists_sockets(&self, file: RealFile) -> bool {
        const KINDS: [&[u8]; 6] = [b"netlink", b"packet", b"raw", b"tcp", b"udp", b"unix"];
        self.real.area(file) == Area::Kernel
            && self.real.folder_of(file).is_some_and(|folder| self.real.name(folder) == b"net")
            && KINDS.iter().any(|kind| self.real.name(file).starts_with(kind))
    }

    /// Whether it is `sysvipc/shm`, and lacks segments that the run has made.
    pub fn lists_segments(&self, file: RealFile) -> bool {
        !self.files.segments.is_empty()
            && self.real.area(file) == Area::Kernel
            && self.real.name(file) == b"shm"
    }

    pub fn folder_above_in_proc(&mut self, folder: ProcFile) -> Result<FileId> {
        Ok(match folder {
            ProcFile { item: Item::Top, thread: 0, .. } => FileId::Real(self.real_proc_root()?),
            ProcFile { item: Item::Top, .. } => {
                FileId::Proc(ProcFile { thread: 0, item: Item::Threads, ..folder })
            }
            _ => FileId::Proc(folder.with(Item::Top)),
        })
    }

    pub fn path_in_proc(&mut self, file: ProcFile) -> Result<Path> {
        unsupported_if(self.process.settings.root != Folder::Real(RealFile::ROOT))?;
        let mut path = Path::new(b"/proc/")?;
        path.append_number(file.process.into())?;
        if file.thread != 0 {
            path.append(b"/task/").and_then(|()| path.append_number(file.thread.into()))?;
        }
        let name = match file.item {
            Item::Top => return Ok(path),
            Item::Text(index) => TEXT_FILES[usize::from(index)].0,
            item => NAMED_ITEMS.iter().find(|it| it.1 == item).ok_or(Stop::Unsupported)?.0,
        };
        Ok(path.append(b"/").and_then(|()| path.append(name)).map(|()| path)?)
    }

    /// Where a link leads, if it is one that leads straight to a file and not to a path.
    pub fn file_behind_proc_link(&mut self, link: ProcFile) -> Result<Option<Location>> {
        self.check_own(link)?;
        let folder = match link.item {
            Item::Descriptor(number) => {
                return self.locate_descriptor(number.into()).map(Some).map_err(Stop::unless_error);
            }
            Item::WorkingFolder => self.folder(self.process.settings.working_folder)?,
            Item::Root => self.folder(self.process.settings.root)?,
            Item::Program => {
                let program = self
                    .process
                    .attributes
                    .program
                    .or(self.machine.program)
                    .ok_or(Stop::Unsupported)?;
                let (folder, name) =
                    (self.real.folder_of(program), Path::new(self.real.name(program))?);
                unsupported_if(self.files.node_for(self.real.stat(program).identity()).is_some())?;
                return self.look_up_real(folder.ok_or(Stop::Unsupported)?, name.text());
            }
            _ => return Ok(None),
        };
        Ok(Some(self.locate_folder(folder)))
    }

    /// What `readlink` says of a link.
    pub fn proc_link_target(&mut self, link: ProcFile) -> Result<Path> {
        match (self.file_behind_proc_link(link)?, link.item) {
            (Some(_), Item::Descriptor(number)) => {
                let file = *self.open_file(number.into())?;
                self.describe_open_file(file)
            }
            (Some(folder), _) => self.path_of(folder),
            (None, item) => {
                let mut path = Path::new(b"")?;
                path.append_number(self.process.id())?;
                if item == Item::OwnThread {
                    path.append(b"/task/")?;
                    path.append_number(self.process.thread().id)?;
                }
                Ok(path)
            }
        }
    }

    /// What the link to a descriptor of `file` shows.
    pub fn describe_open_file(&mut self, file: OpenFile) -> Result<Path> {
        let has_name = |it: &Location| match (it.file, it.place) {
            (FileId::Proc(_), _) => true,
            (_, Place::Real(real)) => self.real.only_descriptor(real).is_none(),
            (_, place) => place != Place::Unknown,
        };
        if let Some(location) = file.location.filter(has_name) {
            return self.path_of(location);
        }
        let stat = self.stat_of_file(file)?;
        let mut path = match (file.object, stat.kind()) {
            (Object::Ruleset, _) => return Err(Stop::Unsupported),
            (Object::Ring, _) => return Ok(Path::new(b"anon_inode:[io_uring]")?),
            (Object::Pipe(_), _) => Path::new(b"pipe:[")?,
            (_, S_IFSOCK) => Path::new(b"socket:[")?,
            _ => {
                let nameless = file.location.and_then(|it| self.real_file(it.file));
                let real = nameless.and_then(|it| self.real.only_descriptor(it));
                return self.real.path_behind(real.unwrap_or(file.real));
            }
        };
        Ok(path.append_number(stat.inode).and_then(|()| path.append(b"]")).map(|()| path)?)
    }

    pub fn stat_in_proc(&mut self, file: ProcFile) -> Result<Stat> {
        const DESCRIPTOR_LINK_SIZE: u64 = 64;
        self.check_own(file)?;
        let (who, agent) = (self.process.settings.credentials, self.machine.namespace.agent);
        let is_root = |it: Credentials| (it.user.effective, it.group.effective) == (0, 0);
        // These decide whether the files are the process's own, or root's.
        let is_unsure = who.has_changed || self.process.attributes.has_new_settings;
        unsupported_if(is_unsure && !(is_root(who) && is_root(agent)))?;
        let top = self.real_process_folder()?;
        let (root, threads) = (self.real_proc_root()?, self.process.threads.all.len() as u64);
        let (folder, name): (_, &[u8]) = match file.item {
            Item::OwnProcess => (root, b"self"),
            Item::OwnThread => (root, b"thread-self"),
            Item::Top => (top, b"."),
            Item::Descriptor(_) => (top, b"cwd"),
            Item::DescriptorInfo(_) => (top, b"stat"),
            Item::Text(index) => (top, TEXT_FILES[usize::from(index)].0),
            item => (top, NAMED_ITEMS.iter().find(|it| it.1 == item).ok_or(Stop::Unsupported)?.0),
        };
        let like = self.real.look_up(folder, name)?.ok_or(Stop::Unsupported)?;
        let mut stat = Stat { inode: file.inode(), ..self.real.stat(like) };
        match file.item {
            Item::Threads => stat.links = 2 + threads,
            // Newer kernels count the descriptors.
            Item::Descriptors if stat.size > 0 => {
                stat.size = self.process.descriptors.open_from(0).count() as u64
            }
            Item::Descriptor(number) => {
                let open = *self.open_file(number.into()).map_err(|_| Stop::Unsupported)?;
                let bits_if =
                    |may: bool, bits| if may && open.flags & O_PATH == 0 { bits } else { 0 };
                stat.mode =
                    S_IFLNK | bits_if(open.may_read(), 0o500) | bits_if(open.may_write(), 0o300);
                stat.size = DESCRIPTOR_LINK_SIZE;
            }
            _ => {}
        }
        Ok(stat)
    }

    /// Lists the descriptors or the threads. Returns the position behind the last name.
    pub fn list_in_proc(
        &mut self,
        folder: ProcFile,
        from: u64,
        writer: &mut RecordWriter,
    ) -> Reply {
        const DOTS: [&[u8]; 2] = [b".", b".."];
        const END: u64 = MAX_DESCRIPTORS as u64 + 2;
        self.check_own(folder)?;
        unsupported_if(folder.item == Item::Top)?;
        let mut position = from;
        while position < END {
            let mut name = Path::new(DOTS.get(position as usize).copied().unwrap_or_default())?;
            let file = match (position.checked_sub(2), folder.item) {
                (None, _) => {
                    if position == 0 {
                        folder
                    } else {
                        folder.with(Item::Top)
                    }
                }
                (Some(index), Item::Threads) => {
                    let Some(thread) = self.process.threads.all.get(index as usize) else { break };
                    name.append_number(thread.id)?;
                    ProcFile { thread: thread.id as u32, item: Item::Top, ..folder }
                }
                (Some(lowest), item) => {
                    let next = self.process.descriptors.open_from(lowest as usize).next();
                    let Some(number) = next.map(|it| it as u16) else { break };
                    name.append_number(number.into())?;
                    position = u64::from(number) + 2;
                    let is_link = item == Item::Descriptors;
                    folder.with(if is_link {
                        Item::Descriptor(number)
                    } else {
                        Item::DescriptorInfo(number)
                    })
                }
            };
            let record =
                Record { position, inode: file.inode(), kind: file.kind(), name: name.text() };
            if !writer.write(&mut self.process.memory, record)? {
                break;
            }
            position += 1;
        }
        Ok(END)
    }
}
