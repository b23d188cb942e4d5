//! Calls that read and change who the process runs as: its ids, its groups and its capabilities.
//!
//! Each works on a copy of the process's credentials, which takes their place if the call succeeds.

use crate::guest::kernel::Kernel;
use crate::guest::prelude::*;
use crate::guest::process::{Capability, Credentials, Ids, KEEP_CAPABILITIES, NO_AMBIENT_RAISE};

/// Which ids a call is about.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Whose {
    User,
    Group,
}

/// The ids that a call names, with `None` for one that it leaves alone.
type Wanted<const N: usize> = [Option<u32>; N];

/// The effective, the permitted and the inheritable capabilities: first their lower halves.
type CapabilityData = [[u32; 3]; 2];

/// `setuid`: with the capability all ids change, and without it only the effective one.
fn with_id(old: Ids, [id]: Wanted<1>, is_capable: bool) -> Result<Ids> {
    let id = id.ok_or(EINVAL)?;
    fail_if(!is_capable && id != old.real && id != old.saved, EPERM)?;
    let (real, saved) = if is_capable { (id, id) } else { (old.real, old.saved) };
    Ok(Ids { real, effective: id, saved, file_system: id })
}

/// `setreuid`.
fn with_two_ids(old: Ids, [real, effective]: Wanted<2>, is_capable: bool) -> Result<Ids> {
    let is_own = real.is_none_or(|id| id == old.real || id == old.effective)
        && effective.is_none_or(|id| old.has(id));
    fail_if(!is_capable && !is_own, EPERM)?;
    let is_saved = real.is_some() || effective.is_some_and(|id| id != old.real);
    let (real, effective) = (real.unwrap_or(old.real), effective.unwrap_or(old.effective));
    Ok(Ids {
        real,
        effective,
        saved: if is_saved { effective } else { old.saved },
        file_system: effective,
    })
}

/// `setresuid`.
fn with_three_ids(old: Ids, wanted: Wanted<3>, is_capable: bool) -> Result<Ids> {
    fail_if(!is_capable && !wanted.iter().flatten().all(|&id| old.has(id)), EPERM)?;
    let (real, saved) = (wanted[0].unwrap_or(old.real), wanted[2].unwrap_or(old.saved));
    let effective = wanted[1].unwrap_or(old.effective);
    let new = Ids { real, effective, saved, file_system: effective };
    // Kernels differ in whether a call that changes nothing else resets the id for files.
    unsupported_if(
        wanted[1].is_none() && new != old && new == Ids { file_system: effective, ..old },
    )?;
    Ok(new)
}

impl Kernel {
    pub fn credential_call(&mut self, number: u64, arguments: Arguments) -> Served {
        let [first, second, third, ..] = arguments;
        let Credentials { user, group, .. } = self.process.settings.credentials;
        Some(match number {
            nr::GETUID => Ok(user.real.into()),
            nr::GETEUID => Ok(user.effective.into()),
            nr::GETGID => Ok(group.real.into()),
            nr::GETEGID => Ok(group.effective.into()),
            nr::GETRESUID => self.write_ids(user, [first, second, third]),
            nr::GETRESGID => self.write_ids(group, [first, second, third]),
            nr::SETUID => self.set_ids(Whose::User, [first], with_id),
            nr::SETGID => self.set_ids(Whose::Group, [first], with_id),
            nr::SETREUID => self.set_ids(Whose::User, [first, second], with_two_ids),
            nr::SETREGID => self.set_ids(Whose::Group, [first, second], with_two_ids),
            nr::SETRESUID => self.set_ids(Whose::User, [first, second, third], with_three_ids),
            nr::SETRESGID => self.set_ids(Whose::Group, [first, second, third], with_three_ids),
            nr::SETFSUID => self.set_file_system_id(Whose::User, first as u32),
            nr::SETFSGID => self.set_file_system_id(Whose::Group, first as u32),
            nr::GETGROUPS => self.get_groups(first as i32, second),
            nr::SETGROUPS => self.set_groups(first as u32, second),
            nr::CAPGET => self.get_capabilities(first, second),
            nr::CAPSET => self.set_capabilities(first, second),
            _ => return None,
        })
    }

    fn commit(&mut self, new: Credentials) -> Reply {
        self.process.settings.credentials = Credentials { has_changed: true, ..new };
        Ok(0)
    }

    /// For a change that the C library makes in the calling thread alone.
    fn commit_for_thread(&mut self, new: Credentials) -> Reply {
        unsupported_if(self.process.threads.all.len() > 1)?;
        self.commit(new)
    }

    /// The process's ids of one sort, whether it may have any others, and whether `id` exists.
    fn ids_and_rights(&self, whose: Whose) -> (Ids, bool, impl Fn(u32) -> bool) {
        let (own, namespace) = (&self.process.settings.credentials, &self.machine.namespace);
        let (ids, capability, map) = match whose {
            Whose::User => (own.user, Capability::SetUser, &namespace.users),
            Whose::Group => (own.group, Capability::SetGroup, &namespace.groups),
        };
        (ids, own.has(capability), |id| map.has(id))
    }

    fn write_ids(&mut self, ids: Ids, pointers: [u64; 3]) -> Reply {
        let mut pairs = pointers.into_iter().zip([ids.real, ids.effective, ids.saved]);
        pairs.try_for_each(|(to, id)| self.process.memory.write(to, id)).map(|()| 0)
    }

    fn set_ids<const N: usize>(
        &mut self,
        whose: Whose,
        given: [u64; N],
        rule: fn(Ids, Wanted<N>, bool) -> Result<Ids>,
    ) -> Reply {
        let wanted = given.map(|id| Some(id as u32).filter(|&id| id != NO_ID));
        let ids = {
            let (old, is_capable, exists) = self.ids_and_rights(whose);
            fail_if(!wanted.into_iter().flatten().all(exists), EINVAL)?;
            rule(old, wanted, is_capable)?
        };
        let mut new = self.process.settings.credentials;
        match whose {
            Whose::User => new.set_user(ids),
            Whose::Group => new.group = ids,
        }
        self.commit(new)
    }

    /// It returns the old id, whether or not it succeeds.
    fn set_file_system_id(&mut self, whose: Whose, id: u32) -> Reply {
        let (old, is_allowed) = {
            let (old, is_capable, exists) = self.ids_and_rights(whose);
            (old.file_system, exists(id) && (is_capable || old.has(id)))
        };
        if is_allowed && id != old {
            let mut new = self.process.settings.credentials;
            match whose {
                Whose::User => new.set_file_system_user(id),
                Whose::Group => new.group.file_system = id,
            }
            self.commit_for_thread(new)?;
        }
        Ok(old.into())
    }

    fn get_groups(&mut self, room: i32, to: u64) -> Reply {
        let (first, end) = self.process.settings.credentials.groups;
        let groups = &self.files.groups.get()[first as usize..end as usize];
        fail_if(room < 0 || room > 0 && groups.len() > room as usize, EINVAL)?;
        for (index, &group) in (0..).zip(groups).filter(|_| room > 0) {
            self.process.memory.write(to.wrapping_add(4 * index), group)?;
        }
        Ok(groups.len() as u64)
    }

    fn set_groups(&mut self, count: u32, from: u64) -> Reply {
        const NGROUPS_MAX: u32 = 65_536;
        let (own, namespace) = (self.process.settings.credentials, &self.machine.namespace);
        fail_if(!own.has(Capability::SetGroup) || !namespace.may_set_groups, EPERM)?;
        fail_if(count > NGROUPS_MAX, EINVAL)?;
        let all = self.files.groups.get_mut();
        let first = all.len();
        for index in 0..count.into() {
            let group = self.process.memory.read(from.wrapping_add(4 * index))?;
            fail_if(!namespace.groups.has(group), EINVAL)?;
            all.push(group)?;
        }
        all[first..].sort_unstable();
        self.commit(Credentials { groups: (first as u32, first as u32 + count), ..own })
    }

    /// How many halves of each set the header of `capget` or `capset` is for. If it has no version
    /// that the kernel knows, it is told of one.
    fn read_capability_header(&mut self, header: u64) -> Result<Option<usize>> {
        const VERSION_1: u32 = 0x1998_0330;
        const VERSION_2: u32 = 0x2007_1026;
        const VERSION_3: u32 = 0x2008_0522;
        match self.process.memory.read(header)? {
            VERSION_1 => Ok(Some(1)),
            VERSION_2 | VERSION_3 => Ok(Some(2)),
            _ => self.process.memory.write(header, VERSION_3).map(|()| None),
        }
    }

    fn get_capabilities(&mut self, header: u64, to: u64) -> Reply {
        let halves = self.read_capability_header(header)?;
        if to == 0 {
            return Ok(0);
        }
        let halves = halves.ok_or(EINVAL)?;
        let process = self.process.memory.read::<u32>(header + 4)?;
        fail_if((process as i32) < 0, EINVAL)?;
        unsupported_if(process != 0 && self.process.place_of(process.into()) != Some(None))?;
        let Credentials { effective, permitted, inheritable, .. } =
            self.process.settings.credentials;
        let data: CapabilityData = [0, 32]
            .map(|shift| [effective, permitted, inheritable].map(|set| (set >> shift) as u32));
        let bytes = &pod::bytes_of(&data)[..halves * size_of_val(&data[0])];
        self.process.memory.write_bytes(to, bytes).map(|()| 0)
    }

    fn set_capabilities(&mut self, header: u64, from: u64) -> Reply {
        let halves = self.read_capability_header(header)?.ok_or(EINVAL)?;
        let process = self.process.memory.read::<u32>(header + 4)?;
        fail_if(process != 0 && u64::from(process) != self.process.thread().id, EPERM)?;
        let mut data: CapabilityData = pod::zeroed();
        let bytes = self.process.memory.bytes(from, (halves * size_of_val(&data[0])) as u64)?;
        pod::bytes_of_mut(&mut data)[..bytes.len()].copy_from_slice(bytes);
        let [effective, permitted, inheritable] = [0, 1, 2].map(|set| {
            (u64::from(data[1][set]) << 32 | u64::from(data[0][set]))
                & self.machine.namespace.all_capabilities
        });
        let old = self.process.settings.credentials;
        let may_inherit = if old.has(Capability::SetCapabilities) { !0 } else { old.permitted };
        fail_if(inheritable & !(old.inheritable | may_inherit & old.bounding) != 0, EPERM)?;
        fail_if(permitted & !old.permitted != 0 || effective & !permitted != 0, EPERM)?;
        let ambient = old.ambient & permitted & inheritable;
        self.commit_for_thread(Credentials { effective, permitted, inheritable, ambient, ..old })
    }

    /// The operations of `prctl` that are about credentials.
    pub(super) fn control_credentials(&mut self, arguments: Arguments) -> Served {
        const PR_GET_KEEPCAPS: u32 = 7;
        const PR_SET_KEEPCAPS: u32 = 8;
        const PR_CAPBSET_READ: u32 = 23;
        const PR_CAPBSET_DROP: u32 = 24;
        const PR_GET_SECUREBITS: u32 = 27;
        const PR_SET_SECUREBITS: u32 = 28;
        const PR_CAP_AMBIENT: u32 = 47;
        let [operation, value, ..] = arguments;
        let own = self.process.settings.credentials;
        let (bits, may_limit) = (own.secure_bits, own.has(Capability::SetCapabilities));
        Some(match (operation as u32, value) {
            (PR_GET_KEEPCAPS, _) => Ok((bits & KEEP_CAPABILITIES != 0).into()),
            (PR_SET_KEEPCAPS, 2..) => Err(EINVAL.into()),
            (PR_SET_KEEPCAPS, _) if bits & KEEP_CAPABILITIES << 1 != 0 => Err(EPERM.into()),
            (PR_SET_KEEPCAPS, _) => {
                let secure_bits = bits & !KEEP_CAPABILITIES | (value as u32 * KEEP_CAPABILITIES);
                self.commit_for_thread(Credentials { secure_bits, ..own })
            }
            (PR_CAPBSET_READ, _) => {
                self.capability_bit(value).map(|bit| (own.bounding & bit != 0).into())
            }
            (PR_CAPBSET_DROP, _) if !may_limit => Err(EPERM.into()),
            (PR_CAPBSET_DROP, _) => self.capability_bit(value).and_then(|bit| {
                self.commit_for_thread(Credentials { bounding: own.bounding & !bit, ..own })
            }),
            (PR_GET_SECUREBITS, _) => Ok(bits.into()),
            (PR_SET_SECUREBITS, _) => self.set_secure_bits(value),
            (PR_CAP_AMBIENT, _) => self.control_ambient(arguments),
            _ => return None,
        })
    }

    fn capability_bit(&self, number: u64) -> Reply {
        let bit = if number < u64::BITS.into() { 1 << number } else { 0 };
        fail_if(bit & self.machine.namespace.all_capabilities == 0, EINVAL).map(|()| bit)
    }

    fn set_secure_bits(&mut self, wanted: u64) -> Reply {
        const LOCKS: u32 = 0xaa;
        let own = self.process.settings.credentials;
        // Newer kernels have more.
        let secure_bits = u32::from(u8::try_from(wanted).map_err(|_| Stop::Unsupported)?);
        unsupported_if(own.secure_bits > u8::MAX.into())?;
        let locks = own.secure_bits & LOCKS;
        let changes_locked = (own.secure_bits ^ secure_bits) & (locks | locks >> 1) != 0;
        fail_if(changes_locked || !own.has(Capability::SetCapabilities), EPERM)?;
        self.commit_for_thread(Credentials { secure_bits, ..own })
    }

    fn control_ambient(&mut self, [_, action, capability, fourth, fifth, _]: Arguments) -> Reply {
        const IS_SET: u64 = 1;
        const RAISE: u64 = 2;
        const LOWER: u64 = 3;
        const CLEAR_ALL: u64 = 4;
        fail_if(fourth | fifth != 0, EINVAL)?;
        let (own, bit) = (self.process.settings.credentials, self.capability_bit(capability)?);
        let ambient = match action {
            IS_SET => return Ok((own.ambient & bit != 0).into()),
            RAISE => {
                let is_forbidden = own.secure_bits & NO_AMBIENT_RAISE != 0;
                fail_if(is_forbidden || own.permitted & own.inheritable & bit == 0, EPERM)?;
                own.ambient | bit
            }
            LOWER => own.ambient & !bit,
            CLEAR_ALL if capability == 0 => 0,
            _ => return Err(EINVAL.into()),
        };
        self.commit_for_thread(Credentials { ambient, ..own })
    }
}
