//! Filesystems whose server runs in the guest too.

use super::{
    disk::Mount,
    eventually,
    files::unique,
    shell::{Background, Undo, run, sh},
};

/// An ext4 image that is mounted through FUSE.
pub(crate) struct Fuse {
    _undo: Undo,
    pub server: Background,
}

impl Fuse {
    pub(crate) fn mount(top: &str) -> Self {
        let image = unique("/tmp/image");
        sh!("mkdir {top}; mkfs.ext4 -q {image} 16M");
        let server = Background::start(&format!("exec fuse2fs -f {image} {top} > /dev/null"));
        eventually("the server has mounted", || run(&format!("mountpoint -q {top}")).status == 0);
        Self { _undo: Undo(format!("umount {top}; rm {image}")), server }
    }
}

/// Mounts `exported` at `top` through NFS 4 on the loopback interface, until the result is dropped.
pub(crate) fn mount_nfs(exported: &Mount, top: &str) -> Undo {
    sh!(
        "modprobe -a nfsd nfsv4; mountpoint -q /proc/fs/nfsd || mount -t nfsd nfsd /proc/fs/nfsd
         mkdir -p {top} /var/lib/nfs/v4recovery; touch /var/lib/nfs/etab /etc/exports
         exportfs -o rw,no_root_squash,no_subtree_check,fsid=0 127.0.0.1:{}
         rpc.mountd -N 3 > /dev/null 2>&1; rpc.nfsd -N 3 --grace-time 10 --lease-time 10 -H 127.0.0.1 2
         mount -t nfs4 127.0.0.1:/ {top}",
        exported.path
    );
    Undo(format!("umount {top}; rpc.nfsd 0; exportfs -ua; exportfs -f; pkill -x rpc.mountd"))
}
