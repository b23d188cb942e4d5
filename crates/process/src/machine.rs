//! Why this machine does not allow namespaces, Landlock or tracing, and what the user can do.
//!
//! Nothing here decides whether to try: distributions add features to old kernels, and profiles
//! exempt programs. The facts only explain a failure that has happened.

use std::fs;
use std::sync::OnceLock;

/// The first release in which an ordinary user can build the view of the files.
const MIN_FOR_NAMESPACES: (u32, u32) = (5, 12);
const MIN_FOR_LANDLOCK: (u32, u32) = (5, 13);

/// Why a launcher of this process has done without namespaces.
pub(crate) static WITHOUT_NAMESPACES: OnceLock<String> = OnceLock::new();

/// Why programs are contained by Landlock, once one has been, with the remedy.
pub fn why_no_namespaces() -> Option<&'static str> {
    WITHOUT_NAMESPACES.get().map(String::as_str)
}

/// The value of a kernel setting, such as `vm/max_map_count`.
pub fn setting(name: &str) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/sys/{name}")).ok()?.trim().into())
}

/// What bears on containment.
#[derive(Clone, Debug, Default)]
pub(crate) struct MachineFacts {
    release: String,
    /// Whether AppArmor takes all capabilities from the user namespaces that we make.
    apparmor_restricts: bool,
    /// Whether the switch that Debian and Arch add to the kernel forbids us user namespaces.
    clone_is_off: bool,
    has_seccomp_filter: bool,
}

impl MachineFacts {
    pub(crate) fn gather() -> Self {
        let is = |name, value| setting(name).is_some_and(|found| found == value);
        let is_user = !nix::unistd::geteuid().is_root();
        let status = crate::procfs::read("thread-self", "status");
        Self {
            release: setting("kernel/osrelease").unwrap_or_default(),
            apparmor_restricts: is_user && is("kernel/apparmor_restrict_unprivileged_userns", "1"),
            clone_is_off: is_user && is("kernel/unprivileged_userns_clone", "0"),
            has_seccomp_filter: status.lines().any(|line| line == "Seccomp:\t2"),
        }
    }

    /// `failure`, which is why namespaces could not be set up, with its cause and the remedy.
    pub(crate) fn explain_namespaces(&self, failure: &str) -> String {
        let is_refusal = [libc::EPERM, libc::EACCES].iter().any(|&errno| has_errno(failure, errno));
        let cause = if is_refusal && self.clone_is_off {
            "this machine forbids them to ordinary users: set kernel.unprivileged_userns_clone to 1"
                .into()
        } else if is_refusal && self.apparmor_restricts {
            "AppArmor restricts user namespaces, as it does from Ubuntu 24.04 on: give inscio a \
             profile with the rule `userns,`, or set kernel.apparmor_restrict_unprivileged_userns to 0"
                .into()
        } else if self.is_before(MIN_FOR_NAMESPACES) {
            self.too_old(MIN_FOR_NAMESPACES)
        } else if is_refusal && self.has_seccomp_filter {
            "a seccomp filter is in force, as in a container: use a profile that allows unshare \
             and mount"
                .into()
        } else {
            return failure.into();
        };
        format!("{failure}; {cause}")
    }

    /// Why there is no Landlock.
    pub(crate) fn explain_landlock(&self) -> String {
        if self.is_before(MIN_FOR_LANDLOCK) {
            return self.too_old(MIN_FOR_LANDLOCK);
        }
        "not turned on in this kernel: add landlock to its boot option lsm=".into()
    }

    fn too_old(&self, (major, minor): (u32, u32)) -> String {
        format!("Linux {} is too old: use {major}.{minor} or later", self.release)
    }

    fn is_before(&self, version: (u32, u32)) -> bool {
        let mut numbers = self.release.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
        matches!((numbers.next(), numbers.next()), (Some(Ok(a)), Some(Ok(b))) if (a, b) < version)
    }
}

/// Whether `message` quotes the error `errno`. Errors cross from a keeper, and between crates, as text.
pub(crate) fn has_errno(message: &str, errno: i32) -> bool {
    message.contains(&format!("(os error {errno})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFUSED: &str = "cannot write uid_map: Operation not permitted (os error 1)";

    fn linux(release: &str) -> MachineFacts {
        MachineFacts { release: release.into(), ..MachineFacts::default() }
    }

    #[test]
    fn a_refusal_is_put_down_to_the_setting_that_is_in_force() {
        let ubuntu = MachineFacts { apparmor_restricts: true, ..linux("6.8.0-31-generic") };
        let debian = MachineFacts { clone_is_off: true, ..linux("6.1.0-18-amd64") };
        let docker = MachineFacts { has_seccomp_filter: true, ..linux("6.10.14-linuxkit") };
        for (facts, remedy) in [
            (&ubuntu, "kernel.apparmor_restrict_unprivileged_userns to 0"),
            (&debian, "kernel.unprivileged_userns_clone to 1"),
            (&docker, "a profile that allows unshare"),
        ] {
            let text = facts.explain_namespaces(REFUSED);
            assert!(text.starts_with(REFUSED) && text.contains(remedy), "{text}");
            let shortage = "cannot start a process: Cannot allocate memory (os error 12)";
            assert_eq!(facts.explain_namespaces(shortage), shortage);
        }
        assert_eq!(linux("6.8.0").explain_namespaces(REFUSED), REFUSED);
    }

    #[test]
    fn an_old_kernel_is_named_with_the_release_that_would_do() {
        let old = linux("5.4.0-150-generic");
        assert!(
            old.explain_namespaces("x")
                .ends_with("5.4.0-150-generic is too old: use 5.12 or later")
        );
        assert!(old.explain_landlock().ends_with("use 5.13 or later"));
        for release in ["5.13", "5.100.1", "10.0.0", ""] {
            assert!(linux(release).explain_landlock().contains("lsm="), "{release}");
        }
    }
}
