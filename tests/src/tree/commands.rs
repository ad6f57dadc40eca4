//! `ROOT/control`: its commands, its errors, and who may use the tree.

use crate::support::{
    backend::{self, backend},
    files::{self, SHARED, directory, file, file_in},
    shell::{fails, sh},
    trials,
    watch::Watch,
};
use libtest_mimic::Trial;
use nix::errno::Errno;
use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

pub(super) fn trials() -> Vec<Trial> {
    trials![
        echo_adds_and_removes,
        adding_again_changes_nothing,
        space_around_a_command_is_ignored,
        a_last_word_of_digits_is_the_count,
        odd_names_keep_to_their_line,
        paths_resolve_as_the_writer_would,
        paths_resolve_in_the_writers_namespace,
        remove_works_after_rename_and_delete,
        bad_commands_get_their_errno_and_change_nothing,
        garbage_is_refused,
        the_limits_refuse_at_once,
        only_root_may_use_the_tree,
    ]
}

fn echo_adds_and_removes() {
    let (path, root) = (file(0), backend().root());
    let id = format!("vda_{}", fs::metadata(&path).unwrap().ino());
    sh!("echo add {path} > {root}/control");
    assert_eq!(backend().listing(), [format!("{id} {path}")]);
    assert_eq!(sh!("awk '{{print $1, $3, $4}}' {root}/{id}/control"), "1 10 0");
    assert_eq!(sh!("cat {root}/{id}/paths {root}/{id}/log"), path);
    assert_eq!(sh!("ls {root}/{id} | xargs"), "control log paths stats stream");
    assert!(sh!("ls {root}").lines().any(|name| name == id));

    sh!("echo remove {path} >> {root}/control");
    assert_eq!(backend().listing(), [""; 0]);
    assert!(!Path::new(root).join(id).exists());
}

fn adding_again_changes_nothing() {
    let path = file(100);
    let watch = Watch::with_capacity(&path, 7);
    files::write(&files::open(&path, 0), 0, 1);
    watch.send("stop");
    let before = (backend().listing(), watch.control(), watch.held());
    backend().command(format!("add {path} 99")).unwrap();
    assert_eq!((backend().listing(), watch.control(), watch.held()), before);
    assert_eq!((before.1[0], before.1[2], watch.vfs()), (0, 7, vec![('W', 0, 1)]));
}

fn space_around_a_command_is_ignored() {
    let path = file(0);
    for (before, between, after) in [("", " ", ""), ("  ", "  ", " \r\n"), ("\t", "\t", "\r")] {
        backend().command(format!("{before}add{between}{path}{between}5{after}")).unwrap();
        let watch = Watch::newest(backend(), &path);
        backend::write(&watch.file("control"), format!("{before}stop{after}").as_bytes()).unwrap();
        assert!(matches!(watch.control(), [0, _, 5, 0]));
        backend().command(format!("{before}remove{between}{path}{after}")).unwrap();
    }
}

fn a_last_word_of_digits_is_the_count() {
    let directory = directory();
    let (spaced, numbered) = (file_in(&directory, "a b", 0), file_in(&directory, "log 123", 0));
    backend().command(format!("add {spaced}")).unwrap();
    let watch = Watch::newest(backend(), &spaced);
    assert_eq!((watch.read("paths"), watch.control()[2]), (format!("{spaced}\n"), 10));

    assert_eq!(backend().command(format!("add {numbered}")), Err(Errno::ENOENT));
    let watch = Watch::with_capacity(&numbered, 4);
    assert_eq!((watch.read("paths"), watch.control()[2]), (format!("{numbered}\n"), 4));
    backend().command(format!("remove {numbered}")).unwrap();
}

fn odd_names_keep_to_their_line() {
    let directory = directory();
    let watch = Watch::add(&file_in(&directory, "a;b\\c\nd é", 0));
    assert_eq!(watch.read("paths"), format!("{directory}/a\\073b\\134c\\012d é\n"));
    assert_eq!(backend().listing(), [format!("{} {directory}/a;b\\c\\012d é", watch.id)]);
}

fn paths_resolve_as_the_writer_would() {
    let (directory, root) = (directory(), backend().root());
    let path = file_in(&directory, "f", 0);
    fs::create_dir(format!("{directory}/sub")).unwrap();
    symlink(&path, format!("{directory}/sub/absolute")).unwrap();
    symlink("..", format!("{directory}/sub/up")).unwrap();
    for name in ["../f", "./absolute", "up/sub/../f", "/proc/self/fd/7", "/dev/fd/7"] {
        let listed = sh!("cd {directory}/sub; exec 7< {path}
                          echo add {name} > {root}/control; tail -n 1 {root}/control
                          echo remove {name} > {root}/control");
        assert!(listed.ends_with(&format!(" {path}")), "{name}: {listed}");
        assert_eq!(backend().listing(), [""; 0]);
    }
}

fn paths_resolve_in_the_writers_namespace() {
    let (hidden, visible, root) = (directory(), directory(), backend().root());
    let (inside, outside) = (file_in(&hidden, "f", 1), file_in(&visible, "f", 1));
    sh!("unshare -m sh -ec 'mount --bind {hidden} {visible}; echo add {outside} > {root}/control'");
    let watch = Watch::newest(backend(), &outside);
    assert_eq!(watch.id, format!("vda_{}", fs::metadata(&inside).unwrap().ino()));

    sh!("cp /usr/bin/busybox {hidden}; ln -s /f {hidden}/link
         chroot {hidden} /busybox echo add /../link > {root}/control");
    assert_eq!(watch.read("paths"), format!("{outside}\n/f\n"));
    backend().command("remove /f").unwrap();
}

fn remove_works_after_rename_and_delete() {
    let root = backend().root();
    for (added, change, removed) in [
        ("f", "mv f g", "f"),
        ("f", "mv f g", "g"),
        ("f", "rm f", "f"),
        ("f", "rm f; touch f", "f"),
        ("link", "rm f", "link"),
        ("f", "rm f", "here/f"),
        ("$PWD/f", "rm -r $PWD; cd /", "$OLDPWD/f"),
    ] {
        sh!(
            "cd {}; touch f; ln -s f link; ln -s . here
             echo add {added} > {root}/control; {change}; echo remove {removed} > {root}/control",
            directory()
        );
        assert_eq!(backend().listing(), [""; 0], "after {change}");
    }
}

fn bad_commands_get_their_errno_and_change_nothing() {
    let (watched, other) = (file(0), file(0));
    let watch = Watch::add(&watched);
    sh!("ln {watched} {watched}.link; mkfifo {other}.fifo; ln -s {other}.loop {other}.loop");
    let before = (backend().listing(), watch.control());
    for (command, errno) in [
        ("\n".into(), Errno::EINVAL),
        ("stop".into(), Errno::EINVAL),
        ("add".into(), Errno::EINVAL),
        ("remove \n".into(), Errno::EINVAL),
        (format!("ADD {other}"), Errno::EINVAL),
        (format!("add{other}"), Errno::EINVAL),
        (format!("add {other} 0"), Errno::EINVAL),
        (format!("add {other}\0x"), Errno::EINVAL),
        (format!("add {other}.fifo"), Errno::EINVAL),
        ("add /dev/null".into(), Errno::EINVAL),
        ("add /dev/vda".into(), Errno::EINVAL),
        (format!("add {}/control", backend().root()), Errno::EINVAL),
        (format!("add {}", watch.file("log")), Errno::EINVAL),
        (format!("add {other} 4194305"), Errno::ENOMEM),
        (format!("add {other} 99999999999999999999999999"), Errno::ENOMEM),
        (format!("add {other}.missing"), Errno::ENOENT),
        (format!("remove {other}"), Errno::ENOENT),
        (format!("remove {other}.missing"), Errno::ENOENT),
        (format!("remove {watched}.link"), Errno::ENOENT),
        (format!("add {SHARED}"), Errno::EISDIR),
        (format!("add {other}/f"), Errno::ENOTDIR),
        (format!("add {other}.loop"), Errno::ELOOP),
        (format!("add {SHARED}/{}", "n".repeat(256)), Errno::ENAMETOOLONG),
        (format!("add {}", "/a".repeat(2048)), Errno::ENAMETOOLONG),
        (format!("add {other}{}5", " ".repeat(2 << 20)), Errno::ENAMETOOLONG),
    ] {
        assert_eq!(backend().command(&command), Err(errno), "{:.80}", command);
    }
    for command in ["\n", "halt", "stop now", "resettime", &format!("add {other}")] {
        assert_eq!(backend::write(&watch.file("control"), command.as_bytes()), Err(Errno::EINVAL));
    }
    for name in ["log", "stats", "paths", "stream"] {
        assert_eq!(backend::write(&watch.file(name), b"reset"), Err(Errno::EACCES), "{name}");
    }
    assert_eq!((backend().listing(), watch.control()), before);
}

fn garbage_is_refused() {
    let watch = Watch::add(&file(0));
    let before = (backend().listing(), watch.control(), sh!("dmesg -l warn+"));
    let mut state = 0x2545_f491_4f6c_dd1d_u64;
    let mut random = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) as usize
    };
    for _ in 0..300 {
        let mut command = ["", "add ", "remove ", "add /"][random() % 4].as_bytes().to_vec();
        command.extend((0..8 + random() % (1 << (random() % 14))).map(|_| random() as u8));
        assert!(backend().command(&command).is_err());
        assert!(backend::write(&watch.file("control"), &command).is_err());
    }
    assert_eq!((backend().listing(), watch.control(), sh!("dmesg -l warn+")), before);
}

fn the_limits_refuse_at_once() {
    let path = file(0);
    let watch = Watch::add(&path);
    let link = |number| format!("{path}.{number}");
    (1..=64).for_each(|number| fs::hard_link(&path, link(number)).unwrap());
    (1..64).for_each(|number| backend().command(format!("add {}", link(number))).unwrap());
    assert_eq!(backend().command(format!("add {}", link(64))), Err(Errno::ENOSPC));
    assert_eq!(watch.read("paths").lines().count(), 64);
    (1..64).for_each(|number| backend().command(format!("remove {}", link(number))).unwrap());

    let mut largest: Vec<_> = (0..3).map(|_| Watch::with_capacity(&file(0), 1 << 22)).collect();
    let fourth = file(0);
    assert_eq!(backend().command(format!("add {fourth} 4194304")), Err(Errno::ENOMEM));
    largest.pop();
    assert_eq!(Watch::with_capacity(&fourth, 1 << 22).control()[2], 1 << 22);
}

fn only_root_may_use_the_tree() {
    let (path, root) = (file(0), backend().root());
    let watch = Watch::add(&path);
    let nobody = "setpriv --reuid=65534 --regid=65534 --clear-groups";
    for script in [
        format!("ls {root}"),
        format!("cat {root}/control"),
        format!("echo remove {path} > {root}/control"),
        format!("cat {}", watch.file("log")),
        format!("echo stop > {}", watch.file("control")),
    ] {
        fails(1, "Permission denied", &format!("{nobody} sh -c '{script}' || exit 1"));
    }
    fails(1, "sudo", &format!("{nobody} iotracectl list"));
    assert_eq!(watch.control()[0], 1);
}
