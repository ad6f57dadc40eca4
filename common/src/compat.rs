// SPDX-License-Identifier: GPL-2.0-or-later

//! The paths, names and signatures of release 0.1, for programs that were written against it.
//! Kbuild does not compile this file.

#![expect(deprecated, reason = "these are the deprecated items")]

/// Declares items that are deprecated and hidden.
macro_rules! released {
    ($($item:item)*) => {$(
        #[deprecated = "see the modules `abi`, `hooks` and `tree`"]
        #[doc(hidden)]
        $item
    )*};
}

macro_rules! moved_to_tree {
    ($($name:ident)*) => { released! { $(pub mod $name { pub use crate::tree::$name::*; })* } };
}

/// Declares flags as numbers.
macro_rules! bits {
    ($flags:ident as $type:ty: $($name:ident)*) => {
        $(pub const $name: $type = crate::abi::$flags::$name.bits();)*
    };
}

/// Declares numbers that count up from 0.
macro_rules! numbers {
    ($type:ty: $($name:ident)*) => { numbers!($type, 0, $($name)*); };
    ($type:ty, $next:expr, $($name:ident $($rest:ident)*)?) => {
        $(pub const $name: $type = $next; numbers!($type, $name + 1, $($rest)*);)?
    };
}

/// Declares records as the words of typed ones.
macro_rules! untyped_records {
    ($($name:ident = $typed:ident: $($field:ident)*;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Record { $($name($name),)* }

        impl Record {
            #[inline]
            pub fn parse(kind: u8, words: &[u64], take: impl FnOnce(Self)) -> Option<()> {
                match (kind, words) {
                    $(($name::KIND, &[$($field),*]) => take(Self::$name($name { $($field),* })),)*
                    _ => return None,
                }
                Some(())
            }
        }
        $(
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
            pub struct $name { $(pub $field: u64,)* }

            impl Fields for $name {
                const KIND: u8 = crate::abi::$typed::KIND;
                const WORDS: usize = crate::abi::$typed::WORDS;
                fn write(&self, mut put: impl FnMut(usize, u64)) {
                    (2..).zip([$(self.$field),*]).for_each(|(index, word)| put(index, word));
                }
            }
        )*
    };
}

moved_to_tree!(command event limits log names snapshot sort text transfer);

released! {
    pub mod frame {
        pub type Frame = crate::tree::frame::Frame<crate::capture::sites::Site>;
    }

    pub mod raw {
        pub use crate::abi::{
            Encode as Fields, VERSION,
            ring::{MAX_RECORD_WORDS as MOST_WORDS, *},
        };

        pub fn pair(high: u64, low: u64) -> u64 {
            (high << 32) | (low & 0xffff_ffff)
        }
        pub fn halves(field: u64) -> (u32, u32) {
            ((field >> 32) as u32, field as u32)
        }
        untyped_records! {
            Begin = Begin: thread frame call file handle other callback offset length comm_start comm_end cgroup;
            Return = Return: thread frame result position;
            Complete = Complete: kiocb result position;
            Posted = Posted: kiocb;
            Bio = Bio: thread bio vector position device_flags sector size file offset end comm_start comm_end cgroup;
            Piece = BioProgress: bio vector position parent device_size status_stage;
            Landmark = Marker: thread landmark value;
            Name = Name: thread index_rest first second third fourth;
            File = File: thread file overlay devices inode generation_mode magic_names;
            Uring = Uring: thread step ring request value comm_start comm_end cgroup;
            User = User: thread probe_returns stack result comm_start comm_end cgroup;
            Freed = Freed: file;
        }
        pub mod call {
            bits!(CallFlags as u32: DIRECT APPEND NOWAIT DSYNC TARGET CREATED KERNEL_THREAD URING_THREAD);
        }
        pub mod callback {
            numbers!(u64: NONE URING HOOKED UNSEEN);
        }
        pub mod bio {
            pub const OPERATION: u32 = 7;
            numbers!(u32: READ WRITE DISCARD ZEROES);
            pub const OWNER: u32 = 3 << 3;
            pub const OF_FILE: u32 = 0;
            pub const OF_CALL: u32 = 1 << 3;
            pub const OF_FILESYSTEM: u32 = 2 << 3;
            pub const OF_DEVICE: u32 = 3 << 3;
            bits!(BioFlags as u32: SYNC META IDLE FUA PREFLUSH RAHEAD NOWAIT);
        }
        pub mod stage {
            numbers!(u32: ISSUED DONE WRITTEN ENDED);
        }
        pub mod landmark {
            numbers!(u64: CACHE_MISS JOURNAL_WAIT);
        }
        pub mod uring {
            pub const KIND: u32 = 0xff;
            pub const FOLLOWED: u32 = 1 << 8;
            numbers!(
                u32: SETUP REGISTER ENTER BATCH WORK LEAVE CREATE REGISTERED SUBMIT FILE_GET QUEUE_WORK DEFER
                LINK FAIL_LINK POLL_ARM TASK_ADD FAILED SHORT_WRITE COMPLETE OVERFLOW WAIT TASK_WORK LOCAL_WORK
            );
        }
    }

    pub mod kernel {
        pub use crate::hooks::{attribution::{BioOwner, BioTraits}, probes::Symbol as Function};
        use crate::{abi::Magic, hooks::probes::Event};

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum FileOperation { ReadIter, WriteIter, SpliceRead, SpliceWrite, CopyFileRange, RemapFileRange }

        impl FileOperation {
            pub const ALL: [Self; 6] = {
                use FileOperation::*;
                [ReadIter, WriteIter, SpliceRead, SpliceWrite, CopyFileRange, RemapFileRange]
            };
        }
        pub const URING_COMPLETIONS: [Function; 2] = *Event::AttemptCompleted.point().symbols.first_chunk().unwrap();
        pub const OTHER_COMPLETIONS: [Function; 8] = *Event::CallCompleted.point().symbols.first_chunk().unwrap();
        pub const OVERLAY_COPIED_UP: Function = Event::CopiedUp.point().symbols[0];
        pub const INODE_FREED: Function = Event::InodeFreed.point().symbols[0];
        pub const SUBMIT_BIO: Function = Event::BioSubmitted.point().symbols[0];
        pub const OVERLAY_MAGIC: u64 = Magic::OVERLAY.0 as u64;
        pub const EXT_MAGIC: u64 = Magic::EXT.0 as u64;
        pub const XFS_MAGIC: u64 = Magic::XFS.0 as u64;

        pub fn has_lasting_inodes(magic: u64) -> bool {
            u32::try_from(magic).is_ok_and(|magic| Magic(magic).has_persistent_inodes())
        }
        pub fn is_pseudo_filesystem(magic: u64) -> bool {
            Magic(magic as u32).is_pseudo()
        }
    }

    pub mod capture {
        pub use super::traits::{Kernel, Word};
        pub use crate::hooks::{State, set};

        pub mod option {
            bits!(Options as u64: RECORD ANY_FILE ONLY_FOLLOWED FOLLOW_SPAWNED);
        }

        pub mod ring {
            pub use crate::{compat::traits::Ring, hooks::ring::{begin, describe, end, lose}};
        }

        pub mod bios {
            pub use crate::hooks::{bios::on_submit, requests::{on_done, on_ended, on_issue}};
        }

        pub mod calls {
            pub use crate::hooks::{
                calls::{Moved, Pending, abandon, on_moved, on_return},
                markers::{on_direct_bio, on_journal_wait},
                processes::{is_followed, on_fork, on_task_freed},
            };
            use crate::{capture::sites::Site, hooks::{Kernel, Ptr, calls, markers, types::{IovIter, Kiocb}}};

            pub fn on_call(k: impl Kernel, site: Site, frame: u64, argument: impl Fn(usize) -> u64) -> Option<Pending> {
                calls::on_call(k, site.into(), frame, argument)
            }
            pub fn on_iter<K: Kernel>(
                k: K, site: Site, frame: u64, kiocb: K::Trusted<Kiocb>, iter: K::Trusted<IovIter>,
            ) -> Option<Pending> {
                calls::on_iter(k, site.into(), frame, kiocb, iter)
            }
            pub fn on_complete<K: Kernel>(k: K, kiocb: K::Trusted<Kiocb>, result: u64, uring: bool) {
                calls::on_complete(k, kiocb, result as i64, uring);
            }
            pub fn on_posted(k: impl Kernel, request: u64) {
                calls::on_posted(k, Ptr::new(request));
            }
            pub fn on_cache_miss(k: impl Kernel, readahead: u64) {
                markers::on_cache_miss(k, Ptr::new(readahead));
            }
        }

        pub mod files {
            pub use crate::hooks::filter::on_inode_freed;
            use crate::abi::{FileMode, WatchKey};

            pub const TYPE: u64 = FileMode(u16::MAX).file_type().0 as u64;
            pub const REGULAR: u64 = FileMode::REGULAR.0 as u64;
            pub const DIRECTORY: u64 = FileMode::DIRECTORY.0 as u64;
            pub const BLOCK_DEVICE: u64 = FileMode::BLOCK_DEVICE.0 as u64;

            pub fn process_key(pid: u64) -> u64 {
                WatchKey::process(pid as u32).0
            }
            pub mod role {
                bits!(WatchFlags as u64: WATCHED TREE PARENT EXCLUDED LAYER ROOT);
            }
        }

        pub mod paths {
            pub fn name_key(directory: u64, name: &[u8]) -> u64 {
                crate::hooks::paths::name_key(crate::abi::WatchKey(directory), name).0
            }
        }

        pub mod levels {
            use crate::{
                abi::{Uring, UringStep, User, UserStep},
                hooks::{Kernel, Ptr, layout as f, processes, ring, uring},
            };

            pub fn on_uring(k: impl Kernel, kind: u32, [ring, request, detail, value]: [u64; 4]) {
                let (Some(step), detail) = (UringStep::from_number(kind.into()), detail as u32) else { return };
                if request == 0 {
                    return uring::on_ring(k, step, Ptr::new(ring), detail, value);
                }
                let ring = k.read(Ptr::new(request), f::REQUEST_RING).address();
                uring::write(k, Uring { step, ring, request, detail, value, ..Uring::default() });
            }
            pub fn on_work(k: impl Kernel, work: u64) {
                uring::on_work(k, Ptr::new(work));
            }
            #[inline(always)]
            pub fn on_user(k: impl Kernel, probe: u64, returns: bool, registers: u64) {
                if !processes::is_followed(k) {
                    return;
                }
                let (thread, comm, cgroup) = (k.thread(), k.comm(k.current()), k.cgroup());
                let (function, stack) = (probe as u32, k.read(Ptr::new(registers), f::STACK_REGISTER));
                let record = User { thread, function, stack, comm, cgroup, ..User::default() };
                if returns {
                    let result = k.read(Ptr::new(registers), f::RESULT_REGISTER);
                    ring::end(k, || User { step: UserStep::Returned, result, ..record });
                } else {
                    ring::begin(k, || record);
                }
            }
        }

        pub mod sites {
            pub use crate::abi::Scope;
            use crate::{abi::CallKind, hooks::probes::{Attach, Event}, kernel::{EXT_MAGIC, Function, XFS_MAGIC}};

            macro_rules! sites {
                ($($name:ident)*) => {
                    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
                    #[repr(u8)]
                    pub enum Site { $($name),* }

                    impl Site {
                        pub const ALL: &[Self] = &[$(Self::$name),*];
                    }
                    impl From<Site> for CallKind {
                        fn from(site: Site) -> Self {
                            match site { $(Site::$name => Self::$name),* }
                        }
                    }
                };
            }
            sites!(
                Read Write SpliceRead SpliceWrite Copy Remap Sync SyncRange Open Close Truncate Fallocate Unlink
                Rename Link MapPages Fault MakeWritable Stat Seek Advise Mkdir GetXattr SetXattr ListXattr RemoveXattr
            );

            impl Site {
                pub fn place(self) -> Place {
                    let point = CallKind::from(self).point();
                    match (point.attach, point.symbols[0].name) {
                        (Attach::Operation, name) => Place::Operation(name.to_str().unwrap_or_default()),
                        (_, name) => Place::Core(name),
                    }
                }
                pub fn scope(self) -> Scope {
                    let (point, mut scopes) = (CallKind::from(self).point(), Scope::ALL.iter().copied());
                    scopes.find(|&scope| point.call_in(scope).is_some()).unwrap_or(Scope::Metadata)
                }
                pub fn of(call: u64) -> Option<Self> {
                    Self::ALL.get(usize::from(call as u8)).copied()
                }
                pub fn is_iter(self) -> bool {
                    CallKind::from(self).is_iter()
                }
                pub fn is_range(self) -> bool {
                    CallKind::from(self).is_range()
                }
            }

            #[derive(Clone, Copy, Debug)]
            pub enum Place {
                Operation(&'static str),
                Core(&'static core::ffi::CStr),
            }
            pub const CACHE_MISS: Function = Event::CacheMissed.point().symbols[0];
            pub const DIRECT_BIO: Function = Event::DirectBioMade.point().symbols[0];
            pub const JOURNAL_WAITS: [(u64, Function); 3] = [
                (EXT_MAGIC, Event::Jbd2Awaited.point().symbols[0]),
                (XFS_MAGIC, Event::XfsLogAwaited.point().symbols[0]),
                (XFS_MAGIC, Event::XfsLogAwaited.point().symbols[1]),
            ];
        }

        pub mod control {
            use crate::{abi::{Command, RawCommand}, hooks::{Kernel, commands}};

            #[derive(Clone, Copy, Debug, PartialEq, Eq)]
            pub enum Verb { Identify, WatchDevices, Roles, SetRoles, Forget, Adopt, IdentifyLastingly }

            impl Verb {
                pub fn numbered(number: u64) -> Option<Self> {
                    use Verb::*;
                    let all = [Identify, WatchDevices, Roles, SetRoles, Forget, Adopt, IdentifyLastingly];
                    all.into_iter().find(|&verb| verb as u64 == number)
                }
                pub fn takes_file(self) -> bool {
                    matches!(self, Self::Identify | Self::IdentifyLastingly | Self::WatchDevices)
                }
            }
            pub fn answer(k: impl Kernel, verb: Verb, subject: u64, value: u64) -> u64 {
                let command = Command::decode(RawCommand { opcode: verb as u64, subject, value });
                command.map_or(0, |command| commands::run(k, command))
            }
            pub mod device {
                pub use crate::abi::ioctl::NUMBER as IOCTL;
                pub type Message = [u64; 16];
                numbers!(u64: START ASK COVER CLASSIFY SKIPPED NAME);
            }
        }

        pub mod jobs {
            pub use crate::hooks::subprograms::Words;
            use crate::hooks::{Kernel, subprograms::Subprogram};

            macro_rules! jobs {
                ($($old:ident = $new:ident),*) => {
                    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
                    pub enum Job { $($old),* }

                    impl Job {
                        pub fn run(self, k: impl Kernel, words: &mut Words) -> u64 {
                            match self { $(Self::$old => Subprogram::$new.run(k, words)),* }
                        }
                        pub(crate) fn of(new: Subprogram) -> Option<Self> {
                            match new { $(Subprogram::$new => Some(Self::$old),)* _ => None }
                        }
                    }
                };
            }
            jobs!(
                Decide = Decide, Announce = DescribeFile, AddDevice = AddDevice, Climb = Climb,
                WriteName = WriteName, ExaminePage = ExaminePage, EndOfEntry = EndOfEntry, NextPiece = NextBio
            );
        }

        pub mod facts {
            pub use crate::hooks::layout::{
                BI_DEVICE, Constant as Fact, Definition as Answer, F_MAPPING, KI_FILE, Layout as Facts,
                Link, MAPPING_HOST, RQ_BIO, find,
            };
            use crate::hooks::layout;

            pub mod types {
                pub use crate::hooks::types::{
                    AddressSpace as Mapping, Bio, BioVec, BlockDevice as Device, Dentry, File, Inode,
                    IovIter as Iter, Kiocb, Page, Request, Task, Void as Other,
                };
            }
            pub type Number<T> = layout::Field<T, u64>;

            pub trait Field {
                fn offset(&self) -> Fact;
                fn bytes(&self) -> u8;
            }
            impl<T, V, const LINK: bool> Field for layout::Field<T, V, LINK> {
                fn offset(&self) -> Fact { self.offset() }
                fn bytes(&self) -> u8 { self.bytes() }
            }
            macro_rules! untyped {
                ($($owner:ident: $($name:ident)*;)*) => {
                    $($(pub const $name: Number<types::$owner> = layout::$name.cast();)*)*
                };
            }
            untyped! {
                Kiocb: KI_POS KI_FLAGS KI_COMPLETE; Iter: ITER_COUNT; Request: RQ_FLAGS;
                File: F_FLAGS F_IOCB_FLAGS F_MODE F_INODE F_DENTRY;
                Inode: I_MODE I_INO I_GENERATION I_NLINK I_RDEV I_SB I_ALIASES;
                Dentry: D_PARENT D_INODE D_SB D_NAME D_LENGTH D_NEXT_ALIAS;
                Bio: BI_NEXT BI_OPF BI_FLAGS BI_STATUS BI_REMAINING BI_SECTOR BI_SIZE BI_INDEX BI_DONE
                    BI_VECTOR BI_COUNT BI_CAPACITY BI_PRIVATE;
                BioVec: BV_PAGE BV_LENGTH BV_OFFSET; Device: BD_DEV BD_HOLDER;
                Page: PAGE_FLAGS PAGE_HEAD PAGE_MAPPING PAGE_INDEX;
                Task: TASK_PID TASK_TGID TASK_FLAGS TASK_COMM_START TASK_COMM_END;
                Other: USER_DENTRY S_DEV S_MAGIC S_ROOT S_TYPE S_FS_INFO PATH_DENTRY RENAME_FROM RENAME_TO
                    FAULT_AREA FAULT_PAGE FAULT_FLAGS AREA_FILE READAHEAD_MAPPING REQUEST_RING
                    REQUEST_OPCODE REQUEST_DATA REQUEST_RESULT REQUEST_WORK STACK_REGISTER RESULT_REGISTER;
            }
        }
    }
}

/// What a backend implemented. Whatever does so has today's traits too.
#[doc(hidden)]
#[rustfmt::skip]
mod traits {
    use super::capture::{facts::{Fact, Field, Link, Number, types::Task}, jobs::{Job, Words}};
    use crate::{
        abi::{Scalar, WatchFlags, WatchKey, ring::{DATA, MAX_RECORD_WORDS}},
        hooks::{self, Memory, Ptr, State, subprograms::Subprogram},
    };

    #[deprecated = "use `hooks::AtomicWord`"]
    pub trait Word {
        fn get(&self) -> u64;
        fn set(&self, value: u64);
        fn publish(&self, value: u64);
        fn replace(&self, old: u64, new: u64) -> bool;
        fn add(&self, amount: u64);
    }

    impl<W: Word> hooks::AtomicWord for W {
        fn load(&self) -> u64 { self.get() }
        fn store(&self, value: u64) { self.set(value) }
        fn xchg(&self, value: u64) { self.publish(value) }
        fn cmpxchg(&self, old: u64, new: u64) -> bool { self.replace(old, new) }
        fn atomic_add(&self, amount: u64) { self.add(amount) }
    }

    #[deprecated = "use `hooks::ring::Ring`"]
    pub trait Ring {
        type Word: Word;
        fn control(&self) -> &[Self::Word; DATA];
        fn record(&self, position: u64) -> &[Self::Word; MAX_RECORD_WORDS];
    }

    impl<R: Ring> hooks::ring::Ring for R {
        type Word = R::Word;
        fn control(&self) -> &[R::Word; DATA] { Ring::control(self) }
        fn record(&self, at: u64) -> &[R::Word; MAX_RECORD_WORDS] { Ring::record(self, at) }
    }

    #[deprecated = "use `hooks::Memory` and `hooks::Kernel`"]
    pub trait Kernel: Copy {
        type Word: Word;
        type Held<T>: Copy;
        fn fact(self, fact: Fact) -> u64;
        fn address<T>(self, held: Self::Held<T>) -> u64;
        fn number<T>(self, held: Self::Held<T>, field: Number<T>) -> u64;
        fn follow<T, U>(self, held: Self::Held<T>, link: Link<T, U>) -> Option<Self::Held<U>>;
        fn peek(self, address: u64, bytes: u8) -> u64;
        fn task(self) -> Self::Held<Task>;
        fn cgroup(self) -> u64;
        fn now(self) -> u64;
        fn perform(self, job: Job, words: &mut Words) -> u64;
        fn repeat(self, job: Job, limit: u32, words: &mut Words);
        fn state(&self) -> &State<Self::Word>;
        fn ring(&self) -> Option<impl Ring<Word = Self::Word>>;
        fn roles(self, key: u64) -> u64;
        fn set_roles(self, key: u64, roles: u64) -> bool;
        fn read(self, address: u64, field: impl Field) -> u64 {
            self.peek(address.wrapping_add(self.fact(field.offset())), field.bytes())
        }
        fn has(self, option: u64) -> bool { self.fact(Fact::Options) & option != 0 }
        fn thread(self) -> u64 { Memory::thread(self).0 }
        fn thread_of(self, task: Self::Held<Task>) -> u64 { Memory::thread_of(self, task).0 }
        fn comm(self, task: Self::Held<Task>) -> (u64, u64) { Memory::comm(self, task).0.into() }
    }

    impl<K: Kernel> Memory for K {
        type Trusted<T> = K::Held<T>;
        fn constant(self, constant: Fact) -> u64 { self.fact(constant) }
        fn address<T>(self, held: K::Held<T>) -> Ptr<T> { Ptr::new(Kernel::address(self, held)) }
        fn load_word<T>(self, held: K::Held<T>, field: Number<T>) -> u64 { self.number(held, field) }
        fn follow<T, U>(self, held: K::Held<T>, link: Link<T, U>) -> Option<K::Held<U>> {
            Kernel::follow(self, held, link)
        }
        fn probe_read(self, address: u64, bytes: u8) -> u64 { self.peek(address, bytes) }
        fn current(self) -> K::Held<Task> { self.task() }
        fn now(self) -> u64 { Kernel::now(self) }
    }

    impl<K: Kernel> hooks::Kernel for K {
        type Word = K::Word;
        fn cgroup(self) -> u64 { Kernel::cgroup(self) }
        fn call(self, new: Subprogram, words: &mut Words) -> u64 {
            match Job::of(new) { Some(job) => self.perform(job, words), None => new.run(self, words) }
        }
        fn call_loop(self, new: Subprogram, limit: u32, words: &mut Words) {
            match Job::of(new) {
                Some(job) => self.repeat(job, limit, words),
                None => _ = (0..limit).any(|_| new.run(self, words) == 0),
            }
        }
        fn state(&self) -> &State<K::Word> { Kernel::state(self) }
        fn ring(&self) -> Option<impl hooks::ring::Ring<Word = K::Word>> { Kernel::ring(self) }
        fn watch_flags(self, key: impl Into<WatchKey>) -> WatchFlags {
            WatchFlags::from_word(self.roles(key.into().0))
        }
        fn set_watch_flags(self, key: impl Into<WatchKey>, flags: WatchFlags) -> bool {
            self.set_roles(key.into().0, flags.bits())
        }
    }
}
