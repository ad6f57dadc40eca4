//! Each bio gets its own end, and the status that it ends with.

use crate::support::{
    MIB,
    disk::{Device, NVME},
    eventually,
    files::{self, Buffer, file_in, unique},
    shell::{Undo, sh},
    trace::{await_mount, recorded},
    trials,
};
use io_uring::{IoUring, opcode, types::Fd};
use libtest_mimic::Trial;
use std::{
    fs,
    os::{fd::AsRawFd, unix::fs::FileExt},
};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        bios_that_share_a_registered_buffer_end_apart,
        a_read_that_fails_on_an_nvme_head_has_its_errno
    ]
}

fn bios_that_share_a_registered_buffer_end_apart() {
    let (mount, unwatched) = (Device::linear().format("ext4"), Device::slow());
    await_mount(&mount.path);
    let path = file_in(&mount.path, "f", MIB);
    let [slow, fast] = [&path, &unwatched.path].map(|path| files::open(path, libc::O_DIRECT));
    fs::write("/proc/sys/vm/nr_hugepages", "1").unwrap();
    let _undo = Undo("echo 0 > /proc/sys/vm/nr_hugepages".into());
    let mut page =
        Buffer::map(2 * MIB, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_HUGETLB, None);
    let mut ring = IoUring::new(2).unwrap();
    let whole = libc::iovec { iov_base: page.as_mut_ptr().cast(), iov_len: page.len() };
    // SAFETY: The page outlives the ring.
    unsafe { ring.submitter().register_buffers(&[whole]) }.unwrap();
    mount.device.reload(&format!("delay {NVME} 20480 50 {NVME} 20480 0"));
    let trace = recorded(|| {
        for _ in 0..5 {
            for file in [&slow, &fast] {
                let read = opcode::ReadFixed::new(Fd(file.as_raw_fd()), page.as_mut_ptr(), 4096, 0);
                // SAFETY: The page outlives the reads, which are waited for.
                unsafe { ring.submission().push(&read.build()) }.unwrap();
            }
            ring.submit_and_wait(2).unwrap();
            assert_eq!(ring.completion().map(|end| end.result()).collect::<Vec<_>>(), [4096; 2]);
        }
    });
    ring.submitter().unregister_buffers().unwrap();
    let bios = trace.on(&path, "BLK", "read");
    // The delay is counted in ticks of 4 ms, and comes before the disk.
    assert!(
        bios.len() == 5 && bios.iter().all(|bio| bio.number("queue_ns") > 46_000_000),
        "{bios:?}"
    );
}

fn a_read_that_fails_on_an_nvme_head_has_its_errno() {
    let (backing, name) = (Device::linear(), unique("target"));
    sh!("modprobe -a nvmet-tcp nvme-tcp; mountpoint -q /sys/kernel/config || mount -t configfs none /sys/kernel/config
         cd /sys/kernel/config/nvmet; mkdir subsystems/{name} subsystems/{name}/namespaces/1 ports/1
         echo 1 > subsystems/{name}/attr_allow_any_host; (cd ports/1; echo tcp > addr_trtype
             echo ipv4 > addr_adrfam; echo 127.0.0.1 > addr_traddr; echo 4420 > addr_trsvcid)
         echo -n {} > subsystems/{name}/namespaces/1/device_path; echo 1 > subsystems/{name}/namespaces/1/enable
         ln -s $PWD/subsystems/{name} ports/1/subsystems/
         echo transport=tcp,traddr=127.0.0.1,trsvcid=4420,nqn={name},nr_io_queues=1 > /dev/nvme-fabrics", backing.path);
    let undo = format!(
        "echo 1 > /sys/class/nvme/nvme1/delete_controller; cd /sys/kernel/config/nvmet
         rm ports/1/subsystems/{name}; rmdir ports/1 subsystems/{name}/namespaces/1 subsystems/{name}"
    );
    let head = Device::new("/dev/nvme1n1", [undo]);
    eventually("the head has a path", || {
        ["/dev/nvme1n1", "/sys/block/nvme1c1n1"].iter().all(|p| fs::exists(p).unwrap())
    });
    let mount = head.format_with("ext4", "-O ^has_journal", "");
    await_mount(&mount.path);
    let path = file_in(&mount.path, "f", MIB);
    let (file, mut error) = (files::open(&path, libc::O_DIRECT), 0);
    sh!("sync");
    let trace = recorded(|| {
        files::read(&file, 0, 4096);
        backing.reload("error");
        error =
            file.read_at(&mut Buffer::new(4096), 4096).unwrap_err().raw_os_error().unwrap() as u64;
        backing.reload(&format!("linear {NVME} 20480"));
    });
    let bios = trace.on(&path, "BLK", "read");
    let told =
        bios.iter().map(|bio| (bio.0["errno"].as_u64(), bio.number("size"), bio.has("device_ns")));
    assert_eq!(told.collect::<Vec<_>>(), [(None, 4096, true), (Some(error), 0, true)]);
}
