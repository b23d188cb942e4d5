//! Who a process runs as: its user and group ids, and its capabilities.
//!
//! The agent's real credentials never change. These are what the program is told, and what the
//! model decides permissions by. Linux keeps them for each thread, but the C library makes every
//! thread change its ids together, so here a process has one set.

use crate::guest::prelude::*;

/// The capabilities that the model asks about, by the kernel's numbers.
#[derive(Clone, Copy)]
pub enum Capability {
    ChangeOwner = 0,
    OverridePermissions = 1,
    ReadAndSearch = 2,
    ActAsOwner = 3,
    KeepSetId = 4,
    Kill = 5,
    SetGroup = 6,
    SetUser = 7,
    SetCapabilities = 8,
    ChangeRoot = 18,
    Administer = 21,
    BeLessNice = 23,
    RaiseLimits = 24,
    MakeDevice = 27,
}

/// Bits of `Credentials::secure_bits`. The next higher bit locks each of them.
pub const NO_ROOT: u32 = 1;
pub const NO_SETUID_FIXUP: u32 = 4;
pub const KEEP_CAPABILITIES: u32 = 0x10;
pub const NO_AMBIENT_RAISE: u32 = 0x40;

/// The capabilities that come and go with a file system id of 0.
const OVER_FILES: u64 = 0x1f | 1 << 9 | 1 << 27 | 1 << 32;

/// A process's user ids, or its group ids.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    /// The one that counts for files.
    pub file_system: u32,
}

impl Ids {
    fn new([real, effective, saved, file_system]: [u32; 4]) -> Self {
        Self { real, effective, saved, file_system }
    }

    /// Whether `id` is the real, the effective or the saved one.
    pub fn has(&self, id: u32) -> bool {
        [self.real, self.effective, self.saved].contains(&id)
    }
}

#[derive(Clone, Copy)]
pub struct Credentials {
    pub user: Ids,
    pub group: Ids,
    /// Where its supplementary groups lie in `Files::groups`, in rising order.
    pub groups: Span,
    /// The sets of capabilities, with a bit for each.
    pub inheritable: u64,
    pub permitted: u64,
    pub effective: u64,
    pub bounding: u64,
    pub ambient: u64,
    pub secure_bits: u32,
    /// Whether they have been set since the first snapshot, if only to what they were.
    pub has_changed: bool,
}

impl Credentials {
    /// Those of the real process.
    pub fn adopt(given: &CredentialsSetup) -> Self {
        const GET_SECURE_BITS: u64 = 27;
        // SAFETY: it is given no pointer.
        let secure_bits = unsafe { sys::call(nr::PRCTL, [GET_SECURE_BITS]) }.unwrap_or(0) as u32;
        let [inheritable, permitted, effective, bounding, ambient] = given.capabilities;
        Self {
            user: Ids::new(given.user_ids),
            group: Ids::new(given.group_ids),
            groups: (0, given.group_count),
            inheritable,
            permitted,
            effective,
            bounding,
            ambient,
            secure_bits,
            has_changed: false,
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.effective >> capability as u32 & 1 != 0
    }

    /// Whether it may have a `capability` for what concerns the whole machine.
    pub fn may_have_over_machine(&self, capability: Capability) -> bool {
        self.has(capability) && Host.setup.has_namespaces == 0
    }

    /// Whether every file gives these the same permissions as `other`.
    pub fn is_same_for_files(&self, other: &Self) -> bool {
        let for_files = |it: &Self| {
            (it.user.file_system, it.group.file_system, it.groups, it.effective & OVER_FILES)
        };
        for_files(self) == for_files(other)
    }

    /// Those that `access` goes by, which has the real ids count for files.
    pub fn as_real_user(mut self) -> Self {
        (self.user.file_system, self.group.file_system) = (self.user.real, self.group.real);
        if self.secure_bits & NO_SETUID_FIXUP == 0 {
            self.effective = if self.user.real == 0 { self.permitted } else { 0 };
        }
        self
    }

    /// Sets the user ids. Capabilities go when root's id does, and come back with it.
    pub fn set_user(&mut self, new: Ids) {
        let old = core::mem::replace(&mut self.user, new);
        if self.secure_bits & NO_SETUID_FIXUP != 0 {
            return;
        }
        if old.has(0) && !new.has(0) {
            if self.secure_bits & KEEP_CAPABILITIES == 0 {
                (self.permitted, self.effective) = (0, 0);
            }
            self.ambient = 0;
        }
        match (old.effective, new.effective) {
            (0, 1..) => self.effective = 0,
            (1.., 0) => self.effective = self.permitted,
            _ => {}
        }
    }

    /// Sets only the user id for files, with the capabilities that go with it.
    pub fn set_file_system_user(&mut self, new: u32) {
        match (core::mem::replace(&mut self.user.file_system, new), new) {
            _ if self.secure_bits & NO_SETUID_FIXUP != 0 => {}
            (0, 1..) => self.effective &= !OVER_FILES,
            (1.., 0) => self.effective |= self.permitted & OVER_FILES,
            _ => {}
        }
    }

    /// What they become when the process runs another program, from which it can gain nothing.
    pub fn after_exec(mut self) -> Result<Self> {
        // Kernels differ in whether the effective ids then stay.
        let differs = |ids: Ids| ids.real != ids.effective;
        unsupported_if(differs(self.user) || differs(self.group))?;
        let is_root = self.user.real == 0 && self.secure_bits & NO_ROOT == 0;
        let offered = if is_root { self.bounding | self.inheritable } else { 0 };
        let old = self;
        self.permitted = self.permitted & offered | self.ambient;
        self.effective = self.permitted;
        (self.user, self.group) = (Ids::new([self.user.real; 4]), Ids::new([self.group.real; 4]));
        self.secure_bits &= !KEEP_CAPABILITIES;
        self.has_changed |= !self.is_same_for_files(&old);
        Ok(self)
    }

    /// Whether the process may send any signal to another, which has the credentials `other`.
    pub fn may_signal(&self, other: &Self) -> bool {
        let is_theirs = |id| id == other.user.real || id == other.user.saved;
        is_theirs(self.user.real) || is_theirs(self.user.effective) || self.has(Capability::Kill)
    }
}
