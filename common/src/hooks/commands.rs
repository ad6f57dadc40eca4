// SPDX-License-Identifier: GPL-2.0-or-later

//! Carrying out the commands of user space.

use super::{
    AtomicWord, Kernel, Ptr,
    abi::{Command, FileMode, Locate, PathScope},
    anchors::{self, FindPath},
    filter, layout as f, neighbours, persistent,
    types::File,
};

/// Carries out a command, and gives its answer.
#[inline(always)]
pub fn run(k: impl Kernel, command: Command<Ptr<File>>) -> u64 {
    // For a block device this is the device's inode, and not that of its node in /dev.
    let inode_of = |file| k.read(k.read(file, f::F_MAPPING), f::MAPPING_HOST);
    match command {
        Command::FileKey(file) => filter::key_at(k, inode_of(file)).0,
        Command::PersistentKey(file) => {
            persistent::make_key(k, inode_of(file)).unwrap_or_default().0
        }
        Command::WatchDevices(file) => {
            let inode = inode_of(file);
            u64::from(if k.read(inode, f::I_MODE).file_type() == FileMode::BLOCK_DEVICE {
                k.state().devices.insert(filter::device_entry(k.read(inode, f::I_RDEV)))
            } else {
                filter::watch_filesystem(k, k.read(inode, f::I_SB))
            })
        }
        Command::WatchPath(file, scope) => {
            let mount =
                if scope == PathScope::Filesystem { Ptr::NULL } else { k.read(file, f::F_MOUNT) };
            let path = FindPath { mount, dentry: k.read(file, f::F_DENTRY) };
            anchors::add(k, path, scope == PathScope::Private).is_some().into()
        }
        Command::Locate(file, part) => {
            let (mount, dentry) = (k.read(file, f::F_MOUNT), k.read(file, f::F_DENTRY));
            anchors::survey(k, mount, dentry).map_or(0, |survey| match part {
                Locate::Namespace => survey.mount.address(),
                Locate::Anchor => survey.anchor.address(),
                Locate::Depth => survey.depth.into(),
            })
        }
        Command::WatchTraffic(device) => {
            k.state().devices.insert(neighbours::device_entry(device)).into()
        }
        Command::SetCgroup(id) => {
            k.state().cgroup.store(id);
            0
        }
        Command::SetMinDuration(time_ns) => {
            k.state().min_duration_ns.store(time_ns);
            0
        }
        Command::GetFlags(key) => k.watch_flags(key).bits(),
        Command::SetFlags(key, flags) => filter::set_flags(k, key, flags).into(),
        Command::Invalidate => {
            filter::invalidate_all(k);
            0
        }
        Command::SetRecorder => {
            let tgid = k.thread().tgid().into();
            k.state().recorder.store(tgid);
            tgid
        }
    }
}
