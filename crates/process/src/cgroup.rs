//! The memory that this process and its children may use together, as in a container.

use std::fs;
use std::path::Path;

/// Version 1 of cgroups has no word for "no limit", only a number far above this.
const MAX_LIMIT: u64 = 1 << 50;

/// The lowest limit of our cgroup and of those above it, in bytes. Beyond it, the kernel ends one of
/// their processes, or under Kubernetes all.
pub fn memory_limit() -> Option<u64> {
    limit_in(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// `groups` has a line `NUMBER:CONTROLLERS:PATH` for each hierarchy, and those are mounted in `mounts`.
fn limit_in(groups: &str, mounts: &Path) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let (root, file) = match controllers {
            "" => (mounts.into(), "memory.max"),
            _ if controllers.split(',').any(|it| it == "memory") => {
                (mounts.join(controllers), "memory.limit_in_bytes")
            }
            _ => return None,
        };
        // A container may have its own group mounted as the root, while the path is the host's.
        let limits = Path::new(path.trim_start_matches('/')).ancestors().filter_map(|group| {
            fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse::<u64>().ok()
        });
        limits.min()
    });
    limits.min().filter(|&limit| limit < MAX_LIMIT)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, files: &[(&str, &str)]) -> Option<u64> {
        let mounts = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mounts.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        limit_in(groups, mounts.path())
    }

    #[test]
    fn the_lowest_limit_above_the_group_counts() {
        let files =
            [("a/memory.max", "70\n"), ("a/b/memory.max", "max\n"), ("c/memory.max", "5\n")];
        assert_eq!(limit("0::/a/b\n", &files), Some(70));
        assert_eq!(limit("0::/\n", &files), None);
    }

    #[test]
    fn version_1_has_the_containers_group_at_the_root_and_a_huge_number_for_no_limit() {
        let (groups, file) =
            ("3:cpu:/x\n2:memory:/docker/x\n0::/\n", "memory/memory.limit_in_bytes");
        assert_eq!(limit(groups, &[(file, "4096\n")]), Some(4096));
        assert_eq!(limit(groups, &[(file, "9223372036854771712\n")]), None);
    }
}
