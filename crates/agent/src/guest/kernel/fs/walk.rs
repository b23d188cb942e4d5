//! Resolving a path one name at a time, as the kernel does.
//!
//! Links are followed here rather than by the real kernel, since any step may lead to a file that
//! is only in memory. A call that makes or deletes a name stops at the folder that holds it, as
//! each such call has rules of its own for the last name.

use super::files::{FileId, Node, Origin};
use super::names::Location;
use crate::guest::kernel::{Kernel, Subject};
use crate::guest::linux::Area;
use crate::guest::prelude::*;

const MAX_LINKS: u32 = 40;

/// How a path was written to end, apart from slashes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LastPart {
    Name,
    Dot,
    DotDot,
    /// It has nothing but slashes.
    Root,
}

/// How to resolve a path.
#[derive(Clone, Copy, Default)]
pub struct Lookup {
    /// Whether a link at its end is followed too.
    pub follows: bool,
    /// Whether it is for `open` with `O_CREAT`.
    pub creates: bool,
    /// The `RESOLVE_` flags of `openat2`.
    pub restrictions: u64,
}

/// A path that has been resolved up to its last part.
pub struct Parent {
    pub folder: FileId,
    /// A name that is too long is cut to one byte more than any may have.
    pub name: List<u8, { MAX_NAME + 1 }>,
    pub last: LastPart,
    pub has_slash: bool,
}

/// Where a path leads. Its folder exists.
pub struct ResolvedPath {
    pub parent: Parent,
    pub found: Option<Location>,
}

impl ResolvedPath {
    pub fn existing(&self) -> Result<Location> {
        Ok(self.found.ok_or(ENOENT)?)
    }
}

/// One part of a path, and the folder that it is looked up in.
#[derive(Clone, Copy)]
struct Step {
    folder: FileId,
    /// Where it lies in `Walk::text`.
    name: Span,
    part: LastPart,
    has_slash: bool,
}

/// Where a link leads.
enum Target {
    /// To the path that lies here in `Walk::text`.
    Text(Span),
    /// Straight to a file, as those in `/proc/self/fd` do.
    File(Location),
}

/// The path that is being resolved, and behind it the target of each link on the way.
type Text = List<u8, { 4 * MAX_PATH }>;

/// The state of one resolution.
struct Walk<'a> {
    text: &'a mut Text,
    root: FileId,
    links: u32,
    restrictions: u64,
}

impl Walk<'_> {
    fn has(&self, restrictions: u64) -> bool {
        self.restrictions & restrictions != 0
    }

    fn parent(&self, step: Step) -> Parent {
        let (whole, mut name) = (self.text.at(step.name), List::new());
        name.set(&whole[..whole.len().min(MAX_NAME + 1)]);
        Parent { folder: step.folder, name, last: step.part, has_slash: step.has_slash }
    }
}

impl Kernel {
    /// Resolves the path at `pointer` in the program's memory, from the descriptor `folder`.
    /// With `follows`, a link at its end is followed too.
    pub fn resolve(&mut self, folder: u64, pointer: u64, follows: bool) -> Result<ResolvedPath> {
        self.resolve_with(folder, pointer, Lookup { follows, ..Lookup::default() })
    }

    pub fn resolve_with(&mut self, folder: u64, pointer: u64, how: Lookup) -> Result<ResolvedPath> {
        let mut text = Text::new();
        self.read_path(pointer, &mut text)?;
        self.resolve_whole(folder, &mut text, how)
    }

    /// As `resolve`, for a path that the agent has at hand.
    pub fn resolve_bytes(
        &mut self,
        folder: u64,
        path: &[u8],
        follows: bool,
    ) -> Result<ResolvedPath> {
        let mut text = Text::new();
        text.extend(path)?;
        self.resolve_whole(folder, &mut text, Lookup { follows, ..Lookup::default() })
    }

    /// Resolves all but the last part of the path at `pointer`.
    pub fn resolve_parent(&mut self, folder: u64, pointer: u64) -> Result<Parent> {
        let mut text = Text::new();
        self.read_path(pointer, &mut text)?;
        let whole = (0, text.len() as u32);
        let (mut walk, start) = self.begin_walk(folder, &mut text, 0)?;
        let step = self.walk_to_last(&mut walk, start, whole)?;
        Ok(walk.parent(step))
    }

    /// What the descriptor `folder`, or `AT_FDCWD`, refers to. It need not be a folder.
    pub fn locate_start(&mut self, folder: u64) -> Result<Location> {
        if folder as u32 != AT_FDCWD as u32 {
            return self.locate_descriptor(folder);
        }
        let folder = self.folder(self.process.settings.working_folder)?;
        Ok(self.locate_folder(folder))
    }

    fn read_path(&mut self, pointer: u64, text: &mut Text) -> Result {
        self.subject = Subject::Path(pointer);
        Ok(text.extend(self.process.memory.c_string(pointer)?)?)
    }

    fn resolve_whole(&mut self, folder: u64, text: &mut Text, how: Lookup) -> Result<ResolvedPath> {
        let whole = (0, text.len() as u32);
        let (mut walk, start) = self.begin_walk(folder, text, how.restrictions)?;
        let (step, found) = self.walk(&mut walk, start, whole, how, true)?;
        Ok(ResolvedPath { parent: walk.parent(step), found })
    }

    /// Gives the folder that a relative path starts in, too.
    fn begin_walk<'a>(
        &mut self,
        folder: u64,
        text: &'a mut Text,
        restrictions: u64,
    ) -> Result<(Walk<'a>, FileId)> {
        unsupported_if(self.process.settings.is_landlocked)?;
        let is_absolute = *text.first().ok_or(ENOENT)? == b'/';
        let root = self.folder(self.process.settings.root)?;
        let mut walk = Walk { text, root, links: 0, restrictions };
        if is_absolute && !walk.has(RESOLVE_IN_ROOT) {
            return Ok((walk, root));
        }
        let start = self.locate_start(folder)?.file;
        fail_if(self.kind_of(start)? != S_IFDIR, ENOTDIR)?;
        if walk.has(RESOLVE_BENEATH | RESOLVE_IN_ROOT) {
            walk.root = start;
        }
        Ok((walk, start))
    }

    /// Goes along the `path` in the walk's text. Only its last name may turn out to be missing.
    /// It `is_final` unless it is the target of a link in the middle of another.
    fn walk(
        &mut self,
        walk: &mut Walk<'_>,
        mut start: FileId,
        mut path: Span,
        how: Lookup,
        is_final: bool,
    ) -> Result<(Step, Option<Location>)> {
        let mut must_be_folder = false;
        loop {
            let step = self.walk_to_last(walk, start, path)?;
            fail_if(how.creates && step.has_slash && step.part == LastPart::Name, EISDIR)?;
            must_be_folder |= step.has_slash;
            let Some(mut found) = self.take_step(walk, step)? else { return Ok((step, None)) };
            if (how.follows || must_be_folder) && self.kind_of(found.file)? == S_IFLNK {
                match self.follow(walk, step.folder, found.file, is_final)? {
                    Target::File(target) => found = target,
                    Target::Text(target) => {
                        (start, path) = (step.folder, target);
                        continue;
                    }
                }
            }
            fail_if(must_be_folder && self.kind_of(found.file)? != S_IFDIR, ENOTDIR)?;
            return Ok((step, Some(found)));
        }
    }

    /// Goes along all but the last part of `path`, and returns the step that is left.
    fn walk_to_last(&mut self, walk: &mut Walk<'_>, start: FileId, path: Span) -> Result<Step> {
        let (mut at, end) = path;
        let count = |text: &Text, from: u32, is_slash: bool| {
            text.at((from, end)).iter().take_while(|&&it| (it == b'/') == is_slash).count() as u32
        };
        let slashes = count(walk.text, at, true);
        fail_if(slashes > 0 && walk.has(RESOLVE_BENEATH), EXDEV)?;
        let mut folder = if slashes > 0 { walk.root } else { start };
        at += slashes;
        if at == end {
            return Ok(Step { folder, name: (at, at), part: LastPart::Root, has_slash: false });
        }
        loop {
            self.check_permission(folder, MAY_EXECUTE)?;
            let name = (at, at + count(walk.text, at, false));
            at = name.1 + count(walk.text, name.1, true);
            let part = match walk.text.at(name) {
                b"." => LastPart::Dot,
                b".." => LastPart::DotDot,
                _ => LastPart::Name,
            };
            let step = Step { folder, name, part, has_slash: at > name.1 };
            if at == end {
                return Ok(step);
            }
            folder = self.enter(walk, step)?;
        }
    }

    /// Takes a step in the middle of a path, which must lead to a folder.
    fn enter(&mut self, walk: &mut Walk<'_>, step: Step) -> Result<FileId> {
        let found = self.take_step(walk, step)?.ok_or(ENOENT)?.file;
        let target = match self.kind_of(found)? {
            S_IFDIR => return Ok(found),
            S_IFLNK => match self.follow(walk, step.folder, found, false)? {
                Target::File(target) => target,
                Target::Text(target) => {
                    let how = Lookup { follows: true, ..Lookup::default() };
                    self.walk(walk, step.folder, target, how, false)?.1.ok_or(ENOENT)?
                }
            },
            _ => return Err(ENOTDIR.into()),
        };
        fail_if(self.kind_of(target.file)? != S_IFDIR, ENOTDIR).map(|()| target.file)
    }

    fn take_step(&mut self, walk: &Walk<'_>, step: Step) -> Result<Option<Location>> {
        let found = match step.part {
            LastPart::Name => self.look_up(step.folder, walk.text.at(step.name))?,
            LastPart::DotDot if step.folder != walk.root => {
                let above = self.folder_above(step.folder)?;
                Some(self.locate_folder(above))
            }
            LastPart::DotDot if walk.has(RESOLVE_BENEATH) => return Err(EXDEV.into()),
            _ => Some(self.locate_folder(step.folder)),
        };
        if let Some(found) = found.filter(|_| walk.has(RESOLVE_NO_XDEV)) {
            self.check_same_mount(step.folder, found.file)?;
        }
        Ok(found)
    }

    fn follow(
        &mut self,
        walk: &mut Walk<'_>,
        folder: FileId,
        link: FileId,
        is_final: bool,
    ) -> Result<Target> {
        walk.links += 1;
        fail_if(walk.links > MAX_LINKS, ELOOP)?;
        if is_final {
            self.check_may_follow(folder, link)?;
        }
        fail_if(walk.has(RESOLVE_NO_SYMLINKS), ELOOP)?;
        let target = match link {
            FileId::Proc(link) => match self.file_behind_proc_link(link)? {
                Some(_) if walk.has(RESOLVE_NO_MAGICLINKS) => return Err(ELOOP.into()),
                Some(_) if walk.has(!0) => return Err(EXDEV.into()),
                Some(target) => return Ok(Target::File(target)),
                None => walk.text.append(self.proc_link_target(link)?.text())?,
            },
            // It may be one of those that lead straight to a file.
            FileId::Real(real) if walk.has(!0) && self.real.area(real) != Area::Storage => {
                return Err(Stop::Unsupported);
            }
            _ => walk.text.append(self.link_target(link)?)?,
        };
        let is_absolute = *walk.text.at(target).first().ok_or(Stop::Unsupported)? == b'/';
        unsupported_if(is_absolute && walk.has(RESOLVE_NO_XDEV))?;
        Ok(Target::Text(target))
    }

    /// The target of a link, other than those that the agent makes up in `/proc`.
    pub fn link_target(&mut self, link: FileId) -> Result<&[u8]> {
        match link {
            FileId::Real(real) => self.real.link_target(real),
            FileId::Node(node) => match *self.files.node(node) {
                Node { origin: Origin::Itself(real), .. } => self.real.link_target(real),
                node => Ok(self.files.names.get().text.at(node.target)),
            },
            FileId::Open(_) | FileId::Proc(_) => Err(Stop::Unsupported),
        }
    }
}
