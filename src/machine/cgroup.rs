//! The memory limit of a Linux container. Past it the kernel ends the process, with no error to report.

use std::fs;
use std::path::Path;

/// The lowest limit of this process's control group and of those above it, in bytes.
pub(super) fn memory_limit() -> Option<usize> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    lowest_limit(&memberships, Path::new("/sys/fs/cgroup"))
}

/// Each line of `memberships` is `ID:CONTROLLERS:GROUP`, with no controllers in version 2.
fn lowest_limit(memberships: &str, root: &Path) -> Option<usize> {
    let mut limits = Vec::new();
    for line in memberships.lines() {
        let fields: Vec<&str> = line.splitn(3, ':').collect();
        let [_, controllers, group] = fields[..] else { continue };
        let (hierarchy, file) = match controllers {
            "" => (root.to_owned(), "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                (root.join("memory"), "memory.limit_in_bytes")
            }
            _ => continue,
        };
        // A container may see its own group as the root, so folders on the way may be missing.
        for ancestor in Path::new(group.trim_start_matches('/')).ancestors() {
            limits.extend(read_limit(&hierarchy.join(ancestor).join(file)));
        }
    }
    limits.into_iter().min()
}

/// `None` for `max`.
fn read_limit(file: &Path) -> Option<usize> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

#[test]
fn the_lowest_limit_on_the_way_to_the_root_counts() {
    let root = tempfile::tempdir().unwrap();
    let set = |file: &str, limit: &str| {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, limit).unwrap();
    };
    set("a/memory.max", "3000\n");
    set("a/b/memory.max", "max\n");
    set("a/b/c/memory.max", "5000\n");
    set("memory/memory.limit_in_bytes", "7000\n");
    assert_eq!(lowest_limit("0::/a/b/c\n", root.path()), Some(3000));
    assert_eq!(lowest_limit("0::/elsewhere\n", root.path()), None);
    assert_eq!(lowest_limit("5:cpu:/a\n4:memory:/docker/1f\n0::/\n", root.path()), Some(7000));
}
