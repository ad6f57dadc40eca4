//! What a cgroup's path says of the container or systemd unit that it is of.

use crate::units::printable;

/// How the cgroups of containers are named, and the runtime that does so.
const RUNTIMES: [(&str, &str); 4] = [
    ("libpod-", "podman"),
    ("docker-", "docker"),
    ("cri-containerd-", "containerd"),
    ("crio-", "cri-o"),
];

fn container(part: &str, above: &str) -> Option<String> {
    if let Some(name) = part.strip_prefix("lxc.payload.") {
        return Some(format!("lxc {name}"));
    }
    let part = part.strip_suffix(".scope").unwrap_or(part);
    let named =
        RUNTIMES.iter().find_map(|&(start, runtime)| Some((runtime, part.strip_prefix(start)?)));
    // Without systemd, the id is the whole name.
    let (runtime, id) =
        named.unwrap_or((if above == "docker" { above } else { "container" }, part));
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then(|| format!("{runtime} {}", &id[..12]))
}

/// Such as `podman 3f2a9c81d4e7` or `postgresql.service`: the innermost container, or else unit.
pub fn name(path: &[u8]) -> Option<String> {
    let path = printable(path);
    let parts: Vec<_> = path.split('/').collect();
    let unit = || parts.iter().rfind(|part| part.ends_with(".service") || part.ends_with(".scope"));
    let container = parts.windows(2).rev().find_map(|two| container(two[1], two[0]));
    container.or_else(|| unit().map(|&unit| unit.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_goes_before_a_unit() {
        let id = "3f2a9c81d4e7".repeat(6)[..64].to_owned();
        for (path, expected) in [
            (format!("/machine.slice/libpod-{id}.scope/container"), Some("podman 3f2a9c81d4e7")),
            (
                format!("/libpod_parent/libpod-{id}/system.slice/a.service"),
                Some("podman 3f2a9c81d4e7"),
            ),
            (format!("/docker/{id}"), Some("docker 3f2a9c81d4e7")),
            (format!("/kubepods/burstable/pod1/{id}"), Some("container 3f2a9c81d4e7")),
            ("/lxc.payload.web/init.scope".into(), Some("lxc web")),
            ("/user.slice/user@0.service/app.slice/x\n.service/sub".into(), Some(r"x\012.service")),
            ("/db".into(), None),
        ] {
            assert_eq!(name(path.as_bytes()).as_deref(), expected, "{path}");
        }
    }
}
