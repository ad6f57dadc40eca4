//! The released items of `iotracer_common`.

mod capture {
    use crate::{Auto, any, common::capture_ring::MyRing};
    use iotracer_common::capture::{
        Kernel, State, Word,
        facts::{Fact, Field, Link, Number, types::Task},
        jobs::{Job, Words},
        ring::Ring,
    };

    pub(super) struct MyWord;

    impl Word for MyWord {
        fn get(&self) -> u64 {
            any()
        }
        fn set(&self, _: u64) {}
        fn publish(&self, _: u64) {}
        fn replace(&self, _: u64, _: u64) -> bool {
            any()
        }
        fn add(&self, _: u64) {}
    }

    const _: Option<&dyn Word> = None;
    fn word_get<I: Word>(this: &I) -> u64 {
        I::get(this)
    }
    fn word_set<I: Word>(this: &I, value: u64) {
        I::set(this, value);
    }
    fn word_publish<I: Word>(this: &I, value: u64) {
        I::publish(this, value);
    }
    fn word_replace<I: Word>(this: &I, old: u64, new: u64) -> bool {
        I::replace(this, old, new)
    }
    fn word_add<I: Word>(this: &I, amount: u64) {
        I::add(this, amount);
    }

    implements!(State<u64>: Auto);

    #[derive(Clone, Copy)]
    pub(super) struct MyKernel;

    impl Kernel for MyKernel {
        type Word = MyWord;
        type Held<T> = u64;
        fn fact(self, _: Fact) -> u64 {
            any()
        }
        fn address<T>(self, _: Self::Held<T>) -> u64 {
            any()
        }
        fn number<T>(self, _: Self::Held<T>, _: Number<T>) -> u64 {
            any()
        }
        fn follow<T, U>(self, _: Self::Held<T>, _: Link<T, U>) -> Option<Self::Held<U>> {
            any()
        }
        fn peek(self, _: u64, _: u8) -> u64 {
            any()
        }
        fn task(self) -> Self::Held<Task> {
            any()
        }
        fn cgroup(self) -> u64 {
            any()
        }
        fn now(self) -> u64 {
            any()
        }
        fn perform(self, _: Job, _: &mut Words) -> u64 {
            any()
        }
        fn repeat(self, _: Job, _: u32, _: &mut Words) {}
        fn state(&self) -> &State<Self::Word> {
            any()
        }
        fn ring(&self) -> Option<impl Ring<Word = Self::Word>> {
            None::<MyRing>
        }
        fn roles(self, _: u64) -> u64 {
            any()
        }
        fn set_roles(self, _: u64, _: u64) -> bool {
            any()
        }
    }

    #[derive(Clone, Copy)]
    struct OverridingKernel;

    impl Kernel for OverridingKernel {
        type Word = MyWord;
        type Held<T> = u64;
        fn fact(self, _: Fact) -> u64 {
            any()
        }
        fn address<T>(self, _: Self::Held<T>) -> u64 {
            any()
        }
        fn number<T>(self, _: Self::Held<T>, _: Number<T>) -> u64 {
            any()
        }
        fn follow<T, U>(self, _: Self::Held<T>, _: Link<T, U>) -> Option<Self::Held<U>> {
            any()
        }
        fn peek(self, _: u64, _: u8) -> u64 {
            any()
        }
        fn task(self) -> Self::Held<Task> {
            any()
        }
        fn cgroup(self) -> u64 {
            any()
        }
        fn now(self) -> u64 {
            any()
        }
        fn perform(self, _: Job, _: &mut Words) -> u64 {
            any()
        }
        fn repeat(self, _: Job, _: u32, _: &mut Words) {}
        fn state(&self) -> &State<Self::Word> {
            any()
        }
        fn ring(&self) -> Option<impl Ring<Word = Self::Word>> {
            None::<MyRing>
        }
        fn roles(self, _: u64) -> u64 {
            any()
        }
        fn set_roles(self, _: u64, _: u64) -> bool {
            any()
        }
        fn read(self, _: u64, _: impl Field) -> u64 {
            any()
        }
        fn has(self, _: u64) -> bool {
            any()
        }
        fn thread(self) -> u64 {
            any()
        }
        fn thread_of(self, _: Self::Held<Task>) -> u64 {
            any()
        }
        fn comm(self, _: Self::Held<Task>) -> (u64, u64) {
            any()
        }
    }

    fn kernel_supertraits(this: impl Kernel) -> impl Copy {
        this
    }
    fn kernel_fact<I: Kernel>(this: I, fact: Fact) -> u64 {
        I::fact(this, fact)
    }
    fn kernel_address<I: Kernel, T>(this: I, held: I::Held<T>) -> u64 {
        I::address(this, held)
    }
    fn kernel_number<I: Kernel, T>(this: I, held: I::Held<T>, field: Number<T>) -> u64 {
        I::number(this, held, field)
    }
    fn kernel_follow<I: Kernel, T, U>(
        this: I,
        held: I::Held<T>,
        link: Link<T, U>,
    ) -> Option<I::Held<U>> {
        I::follow(this, held, link)
    }
    fn kernel_peek<I: Kernel>(this: I, address: u64, bytes: u8) -> u64 {
        I::peek(this, address, bytes)
    }
    fn kernel_task<I: Kernel>(this: I) -> I::Held<Task> {
        I::task(this)
    }
    fn kernel_cgroup<I: Kernel>(this: I) -> u64 {
        I::cgroup(this)
    }
    fn kernel_now<I: Kernel>(this: I) -> u64 {
        I::now(this)
    }
    fn kernel_perform<I: Kernel>(this: I, job: Job, words: &mut Words) -> u64 {
        I::perform(this, job, words)
    }
    fn kernel_repeat<I: Kernel>(this: I, job: Job, limit: u32, words: &mut Words) {
        I::repeat(this, job, limit, words);
    }
    fn kernel_state<I: Kernel>(this: &I) -> &State<I::Word> {
        I::state(this)
    }
    fn kernel_ring<I: Kernel>(this: &I) -> Option<impl Ring<Word = I::Word>> {
        I::ring(this)
    }
    fn kernel_roles<I: Kernel>(this: I, key: u64) -> u64 {
        I::roles(this, key)
    }
    fn kernel_set_roles<I: Kernel>(this: I, key: u64, roles: u64) -> bool {
        I::set_roles(this, key, roles)
    }
    fn kernel_read<I: Kernel>(this: I, address: u64, field: impl Field) -> u64 {
        I::read(this, address, field)
    }
    fn kernel_has<I: Kernel>(this: I, option: u64) -> bool {
        I::has(this, option)
    }
    fn kernel_thread<I: Kernel>(this: I) -> u64 {
        I::thread(this)
    }
    fn kernel_thread_of<I: Kernel>(this: I, task: I::Held<Task>) -> u64 {
        I::thread_of(this, task)
    }
    fn kernel_comm<I: Kernel>(this: I, task: I::Held<Task>) -> (u64, u64) {
        I::comm(this, task)
    }
}

mod capture_bios {
    use iotracer_common::capture::{
        Kernel,
        bios::{on_done, on_ended, on_issue, on_submit},
        facts::types::{Bio, Request},
    };

    fn call_on_submit<K: Kernel>(k: K, bio: K::Held<Bio>) {
        on_submit(k, bio);
    }

    fn call_on_issue<K: Kernel>(k: K, request: K::Held<Request>) {
        on_issue(k, request);
    }

    fn call_on_done<K: Kernel>(k: K, request: K::Held<Request>, status: u8, bytes: u32) {
        on_done(k, request, status, bytes);
    }

    fn call_on_ended<K: Kernel>(k: K, bio: K::Held<Bio>) {
        on_ended(k, bio);
    }
}

mod capture_calls {
    use crate::Auto;
    use iotracer_common::capture::{
        Kernel,
        calls::{
            Moved, Pending, abandon, is_followed, on_cache_miss, on_call, on_complete,
            on_direct_bio, on_fork, on_iter, on_journal_wait, on_moved, on_posted, on_return,
            on_task_freed,
        },
        facts::types::{Iter, Kiocb, Task},
        sites::Site,
    };
    use std::fmt::Debug;

    fields!(Pending { busy: bool });
    literal!(Pending { busy });
    implements!(Pending: Clone, Copy, Debug, Auto);

    implements!(Moved: Clone, Copy, Debug, Auto);
    fn moved_of(k: impl Kernel, site: Site, argument: impl Fn(usize) -> u64) -> Moved {
        Moved::of(k, site, argument)
    }

    fn call_is_followed(k: impl Kernel) -> bool {
        is_followed(k)
    }

    fn call_on_iter<K: Kernel>(
        k: K,
        site: Site,
        frame: u64,
        kiocb: K::Held<Kiocb>,
        iter: K::Held<Iter>,
    ) -> Option<Pending> {
        on_iter(k, site, frame, kiocb, iter)
    }

    fn call_on_call(
        k: impl Kernel,
        site: Site,
        frame: u64,
        argument: impl Fn(usize) -> u64,
    ) -> Option<Pending> {
        on_call(k, site, frame, argument)
    }

    fn call_on_return(k: impl Kernel, pending: Pending, frame: u64, result: u64, position: u64) {
        on_return(k, pending, frame, result, position);
    }

    fn call_abandon(k: impl Kernel, pending: Pending) {
        abandon(k, pending);
    }

    fn call_on_moved(k: impl Kernel, moved: Moved) {
        on_moved(k, moved);
    }

    fn call_on_complete<K: Kernel>(k: K, kiocb: K::Held<Kiocb>, result: u64, uring: bool) {
        on_complete(k, kiocb, result, uring);
    }

    fn call_on_posted(k: impl Kernel, request: u64) {
        on_posted(k, request);
    }

    fn call_on_cache_miss(k: impl Kernel, readahead: u64) {
        on_cache_miss(k, readahead);
    }

    fn call_on_direct_bio(k: impl Kernel, offset: u64) {
        on_direct_bio(k, offset);
    }

    fn call_on_journal_wait(k: impl Kernel) {
        on_journal_wait(k);
    }

    fn call_on_fork<K: Kernel>(k: K, child: K::Held<Task>) {
        on_fork(k, child);
    }

    fn call_on_task_freed<K: Kernel>(k: K, task: K::Held<Task>) {
        on_task_freed(k, task);
    }
}

mod capture_control {
    use crate::Auto;
    use iotracer_common::capture::{
        Kernel,
        control::{Verb, answer},
    };
    use std::fmt::Debug;

    const _: &[u64] = &[
        Verb::Identify as u64,
        Verb::WatchDevices as u64,
        Verb::Roles as u64,
        Verb::SetRoles as u64,
        Verb::Forget as u64,
        Verb::Adopt as u64,
        Verb::IdentifyLastingly as u64,
    ];
    fn match_verb(value: Verb) {
        match value {
            Verb::Identify
            | Verb::WatchDevices
            | Verb::Roles
            | Verb::SetRoles
            | Verb::Forget
            | Verb::Adopt
            | Verb::IdentifyLastingly => {}
        }
    }
    implements!(Verb: Clone, Copy, Debug, PartialEq, Eq, Auto);
    const _: fn(u64) -> Option<Verb> = Verb::numbered;
    const _: fn(Verb) -> bool = Verb::takes_file;

    fn call_answer(k: impl Kernel, verb: Verb, subject: u64, value: u64) -> u64 {
        answer(k, verb, subject, value)
    }
}

mod capture_control_device {
    use iotracer_common::capture::control::device::{
        ASK, CLASSIFY, COVER, IOCTL, Message, NAME, SKIPPED, START,
    };

    const _: fn(Message) -> [u64; 16] = |same| same;
    const _: u32 = IOCTL;
    const _: u64 = START;
    const _: u64 = ASK;
    const _: u64 = COVER;
    const _: u64 = CLASSIFY;
    const _: u64 = SKIPPED;
    const _: u64 = NAME;
}

mod capture_facts {
    use crate::{Auto, any};
    use iotracer_common::capture::facts::{
        AREA_FILE, Answer, BD_DEV, BD_HOLDER, BI_CAPACITY, BI_COUNT, BI_DEVICE, BI_DONE, BI_FLAGS,
        BI_INDEX, BI_NEXT, BI_OPF, BI_PRIVATE, BI_REMAINING, BI_SECTOR, BI_SIZE, BI_STATUS,
        BI_VECTOR, BV_LENGTH, BV_OFFSET, BV_PAGE, D_INODE, D_LENGTH, D_NAME, D_NEXT_ALIAS,
        D_PARENT, D_SB, F_DENTRY, F_FLAGS, F_INODE, F_IOCB_FLAGS, F_MAPPING, F_MODE, FAULT_AREA,
        FAULT_FLAGS, FAULT_PAGE, Fact, Facts, Field, I_ALIASES, I_GENERATION, I_INO, I_MODE,
        I_NLINK, I_RDEV, I_SB, ITER_COUNT, KI_COMPLETE, KI_FILE, KI_FLAGS, KI_POS, Link,
        MAPPING_HOST, Number, PAGE_FLAGS, PAGE_HEAD, PAGE_INDEX, PAGE_MAPPING, PATH_DENTRY,
        READAHEAD_MAPPING, RENAME_FROM, RENAME_TO, REQUEST_DATA, REQUEST_OPCODE, REQUEST_RESULT,
        REQUEST_RING, REQUEST_WORK, RESULT_REGISTER, RQ_BIO, RQ_FLAGS, S_DEV, S_FS_INFO, S_MAGIC,
        S_ROOT, S_TYPE, STACK_REGISTER, TASK_COMM_END, TASK_COMM_START, TASK_FLAGS, TASK_PID,
        TASK_TGID, USER_DENTRY, find,
        types::{
            Bio, BioVec, Dentry, Device, File, Inode, Iter, Kiocb, Mapping, Other, Page, Request,
            Task,
        },
    };
    use std::fmt::Debug;

    implements!(Number<File>: Clone, Copy, Debug, Field, Auto);

    implements!(Link<File, File>: Clone, Copy, Debug, Field, Auto);

    pub(super) struct MyField;

    impl Field for MyField {
        fn offset(&self) -> Fact {
            any()
        }
        fn bytes(&self) -> u8 {
            any()
        }
    }

    const _: Option<&dyn Field> = None;
    fn field_offset<I: Field>(this: &I) -> Fact {
        I::offset(this)
    }
    fn field_bytes<I: Field>(this: &I) -> u8 {
        I::bytes(this)
    }

    const _: &[u64] = &[
        Fact::KI_POS as u64,
        Fact::KI_FLAGS as u64,
        Fact::KI_COMPLETE as u64,
        Fact::ITER_COUNT as u64,
        Fact::F_FLAGS as u64,
        Fact::F_IOCB_FLAGS as u64,
        Fact::F_MODE as u64,
        Fact::F_INODE as u64,
        Fact::F_DENTRY as u64,
        Fact::USER_DENTRY as u64,
        Fact::I_MODE as u64,
        Fact::I_INO as u64,
        Fact::I_GENERATION as u64,
        Fact::I_NLINK as u64,
        Fact::I_RDEV as u64,
        Fact::I_SB as u64,
        Fact::I_ALIASES as u64,
        Fact::D_PARENT as u64,
        Fact::D_INODE as u64,
        Fact::D_SB as u64,
        Fact::D_NAME as u64,
        Fact::D_LENGTH as u64,
        Fact::D_NEXT_ALIAS as u64,
        Fact::S_DEV as u64,
        Fact::S_MAGIC as u64,
        Fact::S_ROOT as u64,
        Fact::S_TYPE as u64,
        Fact::S_FS_INFO as u64,
        Fact::PATH_DENTRY as u64,
        Fact::RENAME_FROM as u64,
        Fact::RENAME_TO as u64,
        Fact::FAULT_AREA as u64,
        Fact::FAULT_PAGE as u64,
        Fact::FAULT_FLAGS as u64,
        Fact::AREA_FILE as u64,
        Fact::READAHEAD_MAPPING as u64,
        Fact::BI_NEXT as u64,
        Fact::BI_OPF as u64,
        Fact::BI_FLAGS as u64,
        Fact::BI_STATUS as u64,
        Fact::BI_REMAINING as u64,
        Fact::BI_SECTOR as u64,
        Fact::BI_SIZE as u64,
        Fact::BI_INDEX as u64,
        Fact::BI_DONE as u64,
        Fact::BI_VECTOR as u64,
        Fact::BI_COUNT as u64,
        Fact::BI_CAPACITY as u64,
        Fact::BI_PRIVATE as u64,
        Fact::BV_PAGE as u64,
        Fact::BV_LENGTH as u64,
        Fact::BV_OFFSET as u64,
        Fact::BD_DEV as u64,
        Fact::BD_HOLDER as u64,
        Fact::RQ_FLAGS as u64,
        Fact::PAGE_FLAGS as u64,
        Fact::PAGE_HEAD as u64,
        Fact::PAGE_MAPPING as u64,
        Fact::PAGE_INDEX as u64,
        Fact::TASK_PID as u64,
        Fact::TASK_TGID as u64,
        Fact::TASK_FLAGS as u64,
        Fact::TASK_COMM_START as u64,
        Fact::TASK_COMM_END as u64,
        Fact::REQUEST_RING as u64,
        Fact::REQUEST_OPCODE as u64,
        Fact::REQUEST_DATA as u64,
        Fact::REQUEST_RESULT as u64,
        Fact::REQUEST_WORK as u64,
        Fact::STACK_REGISTER as u64,
        Fact::RESULT_REGISTER as u64,
        Fact::KI_FILE as u64,
        Fact::F_MAPPING as u64,
        Fact::MAPPING_HOST as u64,
        Fact::BI_DEVICE as u64,
        Fact::RQ_BIO as u64,
        Fact::PageSize as u64,
        Fact::BioVecSize as u64,
        Fact::Locked as u64,
        Fact::UpToDate as u64,
        Fact::Writeback as u64,
        Fact::Sync as u64,
        Fact::Meta as u64,
        Fact::Idle as u64,
        Fact::Fua as u64,
        Fact::Preflush as u64,
        Fact::Readahead as u64,
        Fact::Nowait as u64,
        Fact::Pinned as u64,
        Fact::ZoneAppend as u64,
        Fact::FlushSequence as u64,
        Fact::Options as u64,
        Fact::RingMask as u64,
        Fact::Salt as u64,
        Fact::PageShift as u64,
    ];
    implements!(Fact: Clone, Copy, Debug, PartialEq, Eq, Auto);

    const _: Number<Kiocb> = KI_POS;
    const _: Number<Kiocb> = KI_FLAGS;
    const _: Number<Kiocb> = KI_COMPLETE;
    const _: Number<Iter> = ITER_COUNT;
    const _: Number<File> = F_FLAGS;
    const _: Number<File> = F_IOCB_FLAGS;
    const _: Number<File> = F_MODE;
    const _: Number<File> = F_INODE;
    const _: Number<File> = F_DENTRY;
    const _: Number<Other> = USER_DENTRY;
    const _: Number<Inode> = I_MODE;
    const _: Number<Inode> = I_INO;
    const _: Number<Inode> = I_GENERATION;
    const _: Number<Inode> = I_NLINK;
    const _: Number<Inode> = I_RDEV;
    const _: Number<Inode> = I_SB;
    const _: Number<Inode> = I_ALIASES;
    const _: Number<Dentry> = D_PARENT;
    const _: Number<Dentry> = D_INODE;
    const _: Number<Dentry> = D_SB;
    const _: Number<Dentry> = D_NAME;
    const _: Number<Dentry> = D_LENGTH;
    const _: Number<Dentry> = D_NEXT_ALIAS;
    const _: Number<Other> = S_DEV;
    const _: Number<Other> = S_MAGIC;
    const _: Number<Other> = S_ROOT;
    const _: Number<Other> = S_TYPE;
    const _: Number<Other> = S_FS_INFO;
    const _: Number<Other> = PATH_DENTRY;
    const _: Number<Other> = RENAME_FROM;
    const _: Number<Other> = RENAME_TO;
    const _: Number<Other> = FAULT_AREA;
    const _: Number<Other> = FAULT_PAGE;
    const _: Number<Other> = FAULT_FLAGS;
    const _: Number<Other> = AREA_FILE;
    const _: Number<Other> = READAHEAD_MAPPING;
    const _: Number<Bio> = BI_NEXT;
    const _: Number<Bio> = BI_OPF;
    const _: Number<Bio> = BI_FLAGS;
    const _: Number<Bio> = BI_STATUS;
    const _: Number<Bio> = BI_REMAINING;
    const _: Number<Bio> = BI_SECTOR;
    const _: Number<Bio> = BI_SIZE;
    const _: Number<Bio> = BI_INDEX;
    const _: Number<Bio> = BI_DONE;
    const _: Number<Bio> = BI_VECTOR;
    const _: Number<Bio> = BI_COUNT;
    const _: Number<Bio> = BI_CAPACITY;
    const _: Number<Bio> = BI_PRIVATE;
    const _: Number<BioVec> = BV_PAGE;
    const _: Number<BioVec> = BV_LENGTH;
    const _: Number<BioVec> = BV_OFFSET;
    const _: Number<Device> = BD_DEV;
    const _: Number<Device> = BD_HOLDER;
    const _: Number<Request> = RQ_FLAGS;
    const _: Number<Page> = PAGE_FLAGS;
    const _: Number<Page> = PAGE_HEAD;
    const _: Number<Page> = PAGE_MAPPING;
    const _: Number<Page> = PAGE_INDEX;
    const _: Number<Task> = TASK_PID;
    const _: Number<Task> = TASK_TGID;
    const _: Number<Task> = TASK_FLAGS;
    const _: Number<Task> = TASK_COMM_START;
    const _: Number<Task> = TASK_COMM_END;
    const _: Number<Other> = REQUEST_RING;
    const _: Number<Other> = REQUEST_OPCODE;
    const _: Number<Other> = REQUEST_DATA;
    const _: Number<Other> = REQUEST_RESULT;
    const _: Number<Other> = REQUEST_WORK;
    const _: Number<Other> = STACK_REGISTER;
    const _: Number<Other> = RESULT_REGISTER;
    const _: Link<Kiocb, File> = KI_FILE;
    const _: Link<File, Mapping> = F_MAPPING;
    const _: Link<Mapping, Inode> = MAPPING_HOST;
    const _: Link<Bio, Device> = BI_DEVICE;
    const _: Link<Request, Bio> = RQ_BIO;

    implements!(Facts: Clone, Copy, Debug, Auto);
    const _: Facts = Facts::UNKNOWN;
    fn facts_resolve(ask: impl FnMut(&str) -> Option<Answer>) -> Result<Facts, &'static str> {
        Facts::resolve(ask)
    }
    const fn facts_compiled(given: &[(Fact, u64, u64)]) -> Facts {
        Facts::compiled(given)
    }
    const _: fn(&mut Facts, Fact, u64) = Facts::set;

    fields!(Answer { value: u64, bytes: u64 });
    literal!(Answer { value, bytes });
    implements!(Answer: Clone, Copy, Debug, Auto);

    fn call_find(
        names: &str,
        bytes: u64,
        ask: &mut impl FnMut(&str) -> Option<Answer>,
    ) -> Option<u64> {
        find(names, bytes, ask)
    }
}

mod capture_facts_types {
    use crate::Auto;
    use iotracer_common::capture::facts::types::{
        Bio, BioVec, Dentry, Device, File, Inode, Iter, Kiocb, Mapping, Other, Page, Request, Task,
    };
    use std::fmt::Debug;

    implements!(Bio: Clone, Copy, Debug, Auto);

    implements!(BioVec: Clone, Copy, Debug, Auto);

    implements!(Dentry: Clone, Copy, Debug, Auto);

    implements!(Device: Clone, Copy, Debug, Auto);

    implements!(File: Clone, Copy, Debug, Auto);

    implements!(Inode: Clone, Copy, Debug, Auto);

    implements!(Iter: Clone, Copy, Debug, Auto);

    implements!(Kiocb: Clone, Copy, Debug, Auto);

    implements!(Mapping: Clone, Copy, Debug, Auto);

    implements!(Page: Clone, Copy, Debug, Auto);

    implements!(Request: Clone, Copy, Debug, Auto);

    implements!(Task: Clone, Copy, Debug, Auto);

    implements!(Other: Clone, Copy, Debug, Auto);
}

mod capture_files {
    use iotracer_common::capture::{
        Kernel,
        facts::types::Inode,
        files::{BLOCK_DEVICE, DIRECTORY, REGULAR, TYPE, on_inode_freed, process_key},
    };

    const _: u64 = TYPE;
    const _: u64 = REGULAR;
    const _: u64 = DIRECTORY;
    const _: u64 = BLOCK_DEVICE;
    const _: fn(u64) -> u64 = process_key;

    fn call_on_inode_freed<K: Kernel>(k: K, inode: K::Held<Inode>) {
        on_inode_freed(k, inode);
    }
}

mod capture_files_role {
    use iotracer_common::capture::files::role::{EXCLUDED, LAYER, PARENT, ROOT, TREE, WATCHED};

    const _: u64 = WATCHED;
    const _: u64 = TREE;
    const _: u64 = PARENT;
    const _: u64 = EXCLUDED;
    const _: u64 = LAYER;
    const _: u64 = ROOT;
}

mod capture_jobs {
    use crate::Auto;
    use iotracer_common::capture::{
        Kernel,
        jobs::{Job, Words},
    };
    use std::fmt::Debug;

    const _: fn(Words) -> [u64; 4] = |same| same;

    const _: &[u64] = &[
        Job::Decide as u64,
        Job::Announce as u64,
        Job::AddDevice as u64,
        Job::Climb as u64,
        Job::WriteName as u64,
        Job::ExaminePage as u64,
        Job::EndOfEntry as u64,
        Job::NextPiece as u64,
    ];
    fn match_job(value: Job) {
        match value {
            Job::Decide
            | Job::Announce
            | Job::AddDevice
            | Job::Climb
            | Job::WriteName
            | Job::ExaminePage
            | Job::EndOfEntry
            | Job::NextPiece => {}
        }
    }
    implements!(Job: Clone, Copy, Debug, PartialEq, Eq, Auto);
    fn job_run(this: Job, k: impl Kernel, words: &mut Words) -> u64 {
        Job::run(this, k, words)
    }
}

mod capture_levels {
    use iotracer_common::capture::{
        Kernel,
        levels::{on_uring, on_user, on_work},
    };

    fn call_on_uring(k: impl Kernel, kind: u32, argument_2: [u64; 4]) {
        on_uring(k, kind, argument_2);
    }

    fn call_on_work(k: impl Kernel, work: u64) {
        on_work(k, work);
    }

    fn call_on_user(k: impl Kernel, probe: u64, returns: bool, registers: u64) {
        on_user(k, probe, returns, registers);
    }
}

mod capture_option {
    use iotracer_common::capture::option::{ANY_FILE, FOLLOW_SPAWNED, ONLY_FOLLOWED, RECORD};

    const _: u64 = RECORD;
    const _: u64 = ANY_FILE;
    const _: u64 = ONLY_FOLLOWED;
    const _: u64 = FOLLOW_SPAWNED;
}

mod capture_paths {
    use iotracer_common::capture::paths::name_key;

    const _: fn(u64, &[u8]) -> u64 = name_key;
}

mod capture_ring {
    use crate::{any, common::capture::MyWord};
    use iotracer_common::{
        capture::{
            Kernel,
            ring::{Ring, begin, describe, end, lose},
        },
        raw::{Fields, Loss},
    };

    pub(super) struct MyRing;

    impl Ring for MyRing {
        type Word = MyWord;
        fn control(&self) -> &[Self::Word; 32] {
            any()
        }
        fn record(&self, _: u64) -> &[Self::Word; 16] {
            any()
        }
    }

    const _: Option<&dyn Ring<Word = MyWord>> = None;
    fn ring_control<I: Ring>(this: &I) -> &[I::Word; 32] {
        I::control(this)
    }
    fn ring_record<I: Ring>(this: &I, position: u64) -> &[I::Word; 16] {
        I::record(this, position)
    }

    fn call_begin<F: Fields>(k: impl Kernel, record: impl FnOnce() -> F) -> bool {
        begin(k, record)
    }

    fn call_describe(k: impl Kernel, record: impl Fields) -> bool {
        describe(k, record)
    }

    fn call_end<F: Fields>(k: impl Kernel, record: impl FnOnce() -> F) {
        end(k, record);
    }

    fn call_lose(k: impl Kernel, loss: Loss) {
        lose(k, loss);
    }
}

mod capture_set {
    use crate::Auto;
    use iotracer_common::capture::{Word, set::Set};

    implements!(Set<u64, 4, 8>: Auto);
    fn set_place<W: Word, const WAYS: usize, const BUCKETS: usize>(
        this: &Set<W, WAYS, BUCKETS>,
        number: u64,
    ) -> Option<usize> {
        Set::<W, WAYS, BUCKETS>::place(this, number)
    }
    fn set_vacate<W: Word, const WAYS: usize, const BUCKETS: usize>(
        this: &Set<W, WAYS, BUCKETS>,
        place: usize,
    ) {
        Set::<W, WAYS, BUCKETS>::vacate(this, place);
    }
    fn set_contains<W: Word, const WAYS: usize, const BUCKETS: usize>(
        this: &Set<W, WAYS, BUCKETS>,
        number: u64,
    ) -> bool {
        Set::<W, WAYS, BUCKETS>::contains(this, number)
    }
    fn set_push<W: Word, const WAYS: usize, const BUCKETS: usize>(
        this: &Set<W, WAYS, BUCKETS>,
        number: u64,
    ) -> bool {
        Set::<W, WAYS, BUCKETS>::push(this, number)
    }
    fn set_insert<W: Word, const WAYS: usize, const BUCKETS: usize>(
        this: &Set<W, WAYS, BUCKETS>,
        number: u64,
    ) -> bool {
        Set::<W, WAYS, BUCKETS>::insert(this, number)
    }
    fn set_take<W: Word, const WAYS: usize, const BUCKETS: usize>(
        this: &Set<W, WAYS, BUCKETS>,
        number: u64,
    ) -> Option<u64> {
        Set::<W, WAYS, BUCKETS>::take(this, number)
    }
}

mod capture_sites {
    use crate::Auto;
    use iotracer_common::{
        capture::sites::{CACHE_MISS, DIRECT_BIO, JOURNAL_WAITS, Place, Scope, Site},
        kernel::Function,
    };
    use std::{ffi::CStr, fmt::Debug, hash::Hash};

    const _: fn(&'static str) -> Place = Place::Operation;
    const _: fn(&'static CStr) -> Place = Place::Core;
    fn match_place(value: Place) {
        match value {
            Place::Operation(..) | Place::Core(..) => {}
        }
    }
    implements!(Place: Clone, Copy, Debug, Auto);

    const _: &[u64] = &[Scope::Data as u64, Scope::Record as u64, Scope::Metadata as u64];
    fn match_scope(value: Scope) {
        match value {
            Scope::Data | Scope::Record | Scope::Metadata => {}
        }
    }
    implements!(Scope: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Auto);

    const _: &[u64] = &[
        Site::Read as u64,
        Site::Write as u64,
        Site::SpliceRead as u64,
        Site::SpliceWrite as u64,
        Site::Copy as u64,
        Site::Remap as u64,
        Site::Sync as u64,
        Site::SyncRange as u64,
        Site::Open as u64,
        Site::Close as u64,
        Site::Truncate as u64,
        Site::Fallocate as u64,
        Site::Unlink as u64,
        Site::Rename as u64,
        Site::Link as u64,
        Site::MapPages as u64,
        Site::Fault as u64,
        Site::MakeWritable as u64,
        Site::Stat as u64,
        Site::Seek as u64,
        Site::Advise as u64,
        Site::Mkdir as u64,
        Site::GetXattr as u64,
        Site::SetXattr as u64,
        Site::ListXattr as u64,
        Site::RemoveXattr as u64,
    ];
    fn match_site(value: Site) {
        match value {
            Site::Read
            | Site::Write
            | Site::SpliceRead
            | Site::SpliceWrite
            | Site::Copy
            | Site::Remap
            | Site::Sync
            | Site::SyncRange
            | Site::Open
            | Site::Close
            | Site::Truncate
            | Site::Fallocate
            | Site::Unlink
            | Site::Rename
            | Site::Link
            | Site::MapPages
            | Site::Fault
            | Site::MakeWritable
            | Site::Stat
            | Site::Seek
            | Site::Advise
            | Site::Mkdir
            | Site::GetXattr
            | Site::SetXattr
            | Site::ListXattr
            | Site::RemoveXattr => {}
        }
    }
    implements!(Site: Clone, Copy, Debug, PartialEq, Eq, Hash, Auto);
    const _: &[Site] = Site::ALL;
    const _: fn(Site) -> Place = Site::place;
    const _: fn(Site) -> Scope = Site::scope;
    const _: fn(u64) -> Option<Site> = Site::of;
    const _: fn(Site) -> bool = Site::is_iter;
    const _: fn(Site) -> bool = Site::is_range;

    const _: Function = CACHE_MISS;
    const _: Function = DIRECT_BIO;
    const _: [(u64, Function); 3] = JOURNAL_WAITS;
}

mod command {
    use crate::Auto;
    use iotracer_common::command::{CommandError, LogCommand, RootCommand, check_capacity};
    use std::fmt::Debug;

    const _: fn(&'static [u8], Option<usize>) -> RootCommand<'static> =
        |path, max_events| RootCommand::Add { path, max_events };
    const _: fn(&'static [u8]) -> RootCommand<'static> = |path| RootCommand::Remove { path };
    fn match_root_command(value: RootCommand<'static>) {
        match value {
            RootCommand::Add { .. } | RootCommand::Remove { .. } => {}
        }
    }
    implements!(RootCommand<'static>: Clone, Copy, Debug, PartialEq, Eq, Auto);
    fn root_command_parse<'a>(written: &'a [u8]) -> Result<RootCommand<'a>, CommandError> {
        RootCommand::parse(written)
    }

    const _: &[u64] = &[
        LogCommand::Start as u64,
        LogCommand::Stop as u64,
        LogCommand::Reset as u64,
        LogCommand::TimeReset as u64,
    ];
    fn match_log_command(value: LogCommand) {
        match value {
            LogCommand::Start | LogCommand::Stop | LogCommand::Reset | LogCommand::TimeReset => {}
        }
    }
    implements!(LogCommand: Clone, Copy, Debug, PartialEq, Eq, Auto);
    const _: fn(&[u8]) -> Result<LogCommand, CommandError> = LogCommand::parse;
    const _: fn(LogCommand) -> &'static str = LogCommand::word;

    const _: &[u64] = &[
        CommandError::Unknown as u64,
        CommandError::BadPath as u64,
        CommandError::TooLong as u64,
        CommandError::ZeroCapacity as u64,
        CommandError::ExcessiveCapacity as u64,
    ];
    fn match_command_error(value: CommandError) {
        match value {
            CommandError::Unknown
            | CommandError::BadPath
            | CommandError::TooLong
            | CommandError::ZeroCapacity
            | CommandError::ExcessiveCapacity => {}
        }
    }
    implements!(CommandError: Clone, Copy, Debug, PartialEq, Eq, Auto);
    const _: fn(CommandError) -> i32 = CommandError::errno;

    const _: fn(usize) -> Result<usize, CommandError> = check_capacity;
}

mod errno {
    use iotracer_common::errno::{EAGAIN, EINVAL, EIOCBQUEUED, ENAMETOOLONG, ENOMEM, EOPNOTSUPP};

    const _: i32 = EAGAIN;
    const _: i32 = ENOMEM;
    const _: i32 = EINVAL;
    const _: i32 = ENAMETOOLONG;
    const _: i32 = EOPNOTSUPP;
    const _: i32 = EIOCBQUEUED;
}

mod escape {
    use crate::Auto;
    use iotracer_common::escape::{Escaped, octal, unescape};
    use std::fmt::{Debug, Display};

    fields!(Escaped<'static> { 0: &'static [u8] });
    const _: fn(&'static [u8]) -> Escaped<'static> = Escaped;
    implements!(Escaped<'static>: Clone, Copy, Debug, Display, Auto);

    const _: fn(u8) -> [u8; 4] = octal;

    fn call_unescape(text: &[u8]) -> impl Iterator<Item = u8> + '_ {
        unescape(text)
    }
}

mod event {
    use crate::Auto;
    use iotracer_common::event::{
        Comm, Direction, Event, Level, LineError, SECTOR_BYTES, Seconds, Task,
    };
    use std::{
        fmt::{Debug, Display},
        hash::Hash,
    };

    const _: u64 = SECTOR_BYTES;

    const _: &[u64] = &[Direction::Read as u64, Direction::Write as u64];
    fn match_direction(value: Direction) {
        match value {
            Direction::Read | Direction::Write => {}
        }
    }
    implements!(Direction: Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
    const _: fn(Direction) -> &'static str = Direction::letter;

    const _: &[u64] = &[Level::Vfs as u64, Level::Blk as u64];
    fn match_level(value: Level) {
        match value {
            Level::Vfs | Level::Blk => {}
        }
    }
    implements!(Level: Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Auto);
    const _: fn(Level) -> &'static str = Level::name;

    fields!(Comm { 0: [u8; 16] });
    const _: fn([u8; 16]) -> Comm = Comm;
    implements!(Comm: Clone, Copy, Debug, Default, Eq, PartialEq, Display, Auto);
    const _: fn(&Comm) -> &[u8] = Comm::as_bytes;
    const _: fn(&[u8]) -> Option<Comm> = Comm::parse;

    fields!(Task { pid: u32, comm: Comm });
    literal!(Task { pid, comm });
    implements!(Task: Clone, Copy, Debug, Default, PartialEq, Eq, Auto);

    fields!(Event {
        time_ns: u64,
        direction: Direction,
        address: u64,
        size: u64,
        level: Level,
        task: Task
    });
    literal!(Event { time_ns, direction, address, size, level, task });
    implements!(Event: Clone, Copy, Debug, Default, PartialEq, Eq, Display, Auto);
    const _: [&str; 7] = Event::FIELDS;
    const _: usize = Event::LINE_BYTES;
    const _: fn(&[u8]) -> Result<Event, LineError> = Event::parse;
    fn event_from_fields<'a>(line: impl Iterator<Item = &'a [u8]>) -> Result<Event, LineError> {
        Event::from_fields(line)
    }

    fields!(Seconds { 0: u64 });
    const _: fn(u64) -> Seconds = Seconds;
    implements!(Seconds: Clone, Copy, Debug, Display, Auto);
    const _: fn(&[u8]) -> Option<Seconds> = Seconds::parse;

    const _: fn(usize) -> LineError = LineError::FieldCount;
    const _: fn(usize) -> LineError = LineError::Field;
    fn match_line_error(value: LineError) {
        match value {
            LineError::FieldCount(..) | LineError::Field(..) => {}
        }
    }
    implements!(LineError: Clone, Copy, Debug, PartialEq, Eq, Display, std::error::Error, Auto);
}

mod frame {
    use crate::Auto;
    use iotracer_common::{capture::sites::Site, frame::Frame};
    use std::fmt::Debug;

    fields!(Frame { address: u64, site: Site, writes: bool, file: u64, kiocb: u64 });
    literal!(Frame { address, site, writes, file, kiocb });
    implements!(Frame: Clone, Copy, Debug, Auto);
    const _: fn(&Frame, &Frame) -> bool = Frame::is_over_by;
}

mod kernel {
    use crate::Auto;
    use iotracer_common::kernel::{
        BioOwner, BioTraits, EXT_MAGIC, FileOperation, Function, INODE_FREED, OTHER_COMPLETIONS,
        OVERLAY_COPIED_UP, OVERLAY_MAGIC, SUBMIT_BIO, URING_COMPLETIONS, XFS_MAGIC,
        has_lasting_inodes, is_pseudo_filesystem,
    };
    use std::{ffi::CStr, fmt::Debug, hash::Hash};

    const _: &[u64] = &[
        FileOperation::ReadIter as u64,
        FileOperation::WriteIter as u64,
        FileOperation::SpliceRead as u64,
        FileOperation::SpliceWrite as u64,
        FileOperation::CopyFileRange as u64,
        FileOperation::RemapFileRange as u64,
    ];
    fn match_file_operation(value: FileOperation) {
        match value {
            FileOperation::ReadIter
            | FileOperation::WriteIter
            | FileOperation::SpliceRead
            | FileOperation::SpliceWrite
            | FileOperation::CopyFileRange
            | FileOperation::RemapFileRange => {}
        }
    }
    implements!(FileOperation: Clone, Copy, Debug, PartialEq, Eq, Hash, Auto);
    const _: [FileOperation; 6] = FileOperation::ALL;

    fields!(Function { module: &'static CStr, name: &'static CStr });
    literal!(Function { module, name });
    implements!(Function: Clone, Copy, Debug, Auto);

    const _: [Function; 2] = URING_COMPLETIONS;
    const _: [Function; 8] = OTHER_COMPLETIONS;
    const _: Function = OVERLAY_COPIED_UP;
    const _: Function = INODE_FREED;
    const _: Function = SUBMIT_BIO;
    const _: u64 = OVERLAY_MAGIC;
    const _: u64 = EXT_MAGIC;
    const _: u64 = XFS_MAGIC;
    const _: fn(u64) -> bool = has_lasting_inodes;
    const _: fn(u64) -> bool = is_pseudo_filesystem;

    fields!(BioTraits {
        write: bool,
        sync_idle: bool,
        meta: bool,
        device_cache: bool,
        folio_filling: bool,
        folio_writeback: bool
    });
    literal!(BioTraits { write, sync_idle, meta, device_cache, folio_filling, folio_writeback });
    implements!(BioTraits: Clone, Copy, Debug, Auto);
    const _: fn(BioTraits) -> BioOwner = BioTraits::owner;

    const _: &[u64] =
        &[BioOwner::Folio as u64, BioOwner::DirectCall as u64, BioOwner::Filesystem as u64];
    fn match_bio_owner(value: BioOwner) {
        match value {
            BioOwner::Folio | BioOwner::DirectCall | BioOwner::Filesystem => {}
        }
    }
    implements!(BioOwner: Clone, Copy, Debug, PartialEq, Eq, Auto);
}

mod limits {
    use iotracer_common::limits::{
        COMMAND_BYTES, DEFAULT_EVENTS, EVENTS_IN_ALL_LOGS, EVENTS_PER_LOG, NAMES_PER_WATCH,
        PATH_BYTES, RECORDED_FILES, RECORDED_PROCESSES, WATCHES,
    };

    const _: usize = DEFAULT_EVENTS;
    const _: usize = EVENTS_PER_LOG;
    const _: usize = EVENTS_IN_ALL_LOGS;
    const _: usize = WATCHES;
    const _: usize = NAMES_PER_WATCH;
    const _: usize = PATH_BYTES;
    const _: usize = COMMAND_BYTES;
    const _: usize = RECORDED_FILES;
    const _: usize = RECORDED_PROCESSES;
}

mod log {
    use crate::Auto;
    use iotracer_common::{
        command::LogCommand,
        event::Event,
        log::{Log, Now, Stats, Status},
    };
    use std::{
        fmt::{Debug, Display},
        ops::DerefMut,
    };

    fields!(Now { time_ns: u64, missed: u64 });
    literal!(Now { time_ns, missed });
    implements!(Now: Clone, Copy, Debug, Auto);

    implements!(Log<Vec<Event>>: Debug, Auto);
    fn log_new<S: DerefMut<Target = [Event]>>(storage: S, now: Now) -> Log<S> {
        Log::<S>::new(storage, now)
    }
    fn log_push<S: DerefMut<Target = [Event]>>(this: &mut Log<S>, event: &Event) {
        Log::<S>::push(this, event);
    }
    fn log_apply<S: DerefMut<Target = [Event]>>(this: &mut Log<S>, command: LogCommand, now: Now) {
        Log::<S>::apply(this, command, now);
    }
    fn log_status<S: DerefMut<Target = [Event]>>(this: &Log<S>) -> Status {
        Log::<S>::status(this)
    }
    fn log_entries_from<S: DerefMut<Target = [Event]>>(
        this: &Log<S>,
        first: u64,
    ) -> impl Iterator<Item = Event> + '_ {
        Log::<S>::entries_from(this, first)
    }

    fields!(Status {
        enabled: bool,
        t0_ns: u64,
        max_events: usize,
        nb_events: usize,
        seen: u64,
        resets: u64,
        missed_before: u64
    });
    literal!(Status { enabled, t0_ns, max_events, nb_events, seen, resets, missed_before });
    implements!(Status: Clone, Copy, Debug, PartialEq, Eq, Display, Auto);
    const _: fn(&Status) -> u64 = Status::overwritten;

    fields!(Stats { status: Status, missed: u64, device: (u32, u32), inode: u64, present: bool });
    literal!(Stats { status, missed, device, inode, present });
    implements!(Stats: Clone, Copy, Debug, Display, Auto);
}

mod names {
    use crate::Auto;
    use iotracer_common::{
        names::{Candidate, Id, Name, Rank, choose_id, list, normalize, split_last},
        text::Text,
    };
    use std::{fmt::Debug, ops::Deref};

    const _: fn(Id) -> Text<72> = |same| same;

    fields!(Name<Vec<u8>> { path: Vec<u8>, typed: Vec<u8> });
    literal!(Name<Vec<u8>> { path, typed });
    implements!(Name<Vec<u8>>: Debug, Auto);

    fields!(Candidate<'static, Vec<u8>> { name: &'static Name<Vec<u8>>, of_target: bool });
    literal!(Candidate<'static, Vec<u8>> { name, of_target });
    implements!(Candidate<'static, Vec<u8>>: Debug, Auto);
    fn candidate_rank<B: Deref<Target = [u8]>>(
        this: &Candidate<'_, B>,
        spellings: &[&[u8]],
        leads_to_target: impl FnOnce(&[u8]) -> bool,
    ) -> Option<Rank> {
        Candidate::<'_, B>::rank(this, spellings, leads_to_target)
    }

    const _: &[u64] = &[Rank::Exact as u64, Rank::SameName as u64, Rank::FormerName as u64];
    fn match_rank(value: Rank) {
        match value {
            Rank::Exact | Rank::SameName | Rank::FormerName => {}
        }
    }
    implements!(Rank: Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Auto);

    fn call_choose_id(device: &[u8], inode: u64, taken: impl FnMut(&[u8]) -> bool) -> Id {
        choose_id(device, inode, taken)
    }

    fn call_list<'a, E>(
        id: &Id,
        paths: impl Iterator<Item = &'a [u8]>,
        put: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        list(id, paths, put)
    }

    const _: fn(&mut [u8]) -> usize = normalize;
    const _: fn(&[u8]) -> (&[u8], &[u8]) = split_last;
}

mod raw {
    use crate::Auto;
    use iotracer_common::raw::{
        Begin, Bio, Complete, DATA, Fields, File, Freed, HEAD, LOST, Landmark, Loss, MOST_WORDS,
        Name, POSITION_MASK, Piece, Posted, Record, Return, TAIL, Uring, User, VERSION, halves,
        header, pair, parse_header, ring_words,
    };
    use std::fmt::Debug;

    const _: u64 = VERSION;
    const _: usize = HEAD;
    const _: usize = LOST;
    const _: usize = TAIL;
    const _: usize = DATA;
    const _: usize = MOST_WORDS;
    const _: u64 = POSITION_MASK;

    const _: &[u64] = &[Loss::Buffer as u64, Loss::Ending as u64, Loss::Table as u64];
    fn match_loss(value: Loss) {
        match value {
            Loss::Buffer | Loss::Ending | Loss::Table => {}
        }
    }
    implements!(Loss: Clone, Copy, Debug, PartialEq, Eq, Auto);

    const fn call_ring_words(data_words: usize) -> usize {
        ring_words(data_words)
    }

    const _: fn(u64, u64, u8, usize) -> u64 = header;
    const _: fn(u64, u64, u64) -> Option<(u8, usize)> = parse_header;
    const _: fn(u64, u64) -> u64 = pair;
    const _: fn(u64) -> (u32, u32) = halves;

    pub(super) struct MyFields;

    impl Fields for MyFields {
        const KIND: u8 = 0;
        const WORDS: usize = 0;
        fn write(&self, _: impl FnMut(usize, u64)) {}
    }

    fn fields_kind<I: Fields>() -> u8 {
        I::KIND
    }
    fn fields_words<I: Fields>() -> usize {
        I::WORDS
    }
    fn fields_write<I: Fields>(this: &I, put: impl FnMut(usize, u64)) {
        I::write(this, put);
    }

    fn match_record(value: Record) {
        match value {
            Record::Begin(..)
            | Record::Return(..)
            | Record::Complete(..)
            | Record::Posted(..)
            | Record::Bio(..)
            | Record::Piece(..)
            | Record::Landmark(..)
            | Record::Name(..)
            | Record::File(..)
            | Record::Uring(..)
            | Record::User(..)
            | Record::Freed(..) => {}
        }
    }
    const _: fn(Begin) -> Record = Record::Begin;
    const _: fn(Return) -> Record = Record::Return;
    const _: fn(Complete) -> Record = Record::Complete;
    const _: fn(Posted) -> Record = Record::Posted;
    const _: fn(Bio) -> Record = Record::Bio;
    const _: fn(Piece) -> Record = Record::Piece;
    const _: fn(Landmark) -> Record = Record::Landmark;
    const _: fn(Name) -> Record = Record::Name;
    const _: fn(File) -> Record = Record::File;
    const _: fn(Uring) -> Record = Record::Uring;
    const _: fn(User) -> Record = Record::User;
    const _: fn(Freed) -> Record = Record::Freed;
    implements!(Record: Clone, Copy, Debug, PartialEq, Eq, Auto);
    fn record_parse(kind: u8, words: &[u64], take: impl FnOnce(Record)) -> Option<()> {
        Record::parse(kind, words, take)
    }

    fields!(Begin {
        thread: u64,
        frame: u64,
        call: u64,
        file: u64,
        handle: u64,
        other: u64,
        callback: u64,
        offset: u64,
        length: u64,
        comm_start: u64,
        comm_end: u64,
        cgroup: u64
    });
    literal!(Begin {
        thread,
        frame,
        call,
        file,
        handle,
        other,
        callback,
        offset,
        length,
        comm_start,
        comm_end,
        cgroup
    });
    implements!(Begin: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Return { thread: u64, frame: u64, result: u64, position: u64 });
    literal!(Return { thread, frame, result, position });
    implements!(Return: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Complete { kiocb: u64, result: u64, position: u64 });
    literal!(Complete { kiocb, result, position });
    implements!(Complete: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Posted { kiocb: u64 });
    literal!(Posted { kiocb });
    implements!(Posted: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Bio {
        thread: u64,
        bio: u64,
        vector: u64,
        position: u64,
        device_flags: u64,
        sector: u64,
        size: u64,
        file: u64,
        offset: u64,
        end: u64,
        comm_start: u64,
        comm_end: u64,
        cgroup: u64
    });
    literal!(Bio {
        thread,
        bio,
        vector,
        position,
        device_flags,
        sector,
        size,
        file,
        offset,
        end,
        comm_start,
        comm_end,
        cgroup
    });
    implements!(Bio: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Piece {
        bio: u64,
        vector: u64,
        position: u64,
        parent: u64,
        device_size: u64,
        status_stage: u64
    });
    literal!(Piece { bio, vector, position, parent, device_size, status_stage });
    implements!(Piece: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Landmark { thread: u64, landmark: u64, value: u64 });
    literal!(Landmark { thread, landmark, value });
    implements!(Landmark: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Name {
        thread: u64,
        index_rest: u64,
        first: u64,
        second: u64,
        third: u64,
        fourth: u64
    });
    literal!(Name { thread, index_rest, first, second, third, fourth });
    implements!(Name: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(File {
        thread: u64,
        file: u64,
        overlay: u64,
        devices: u64,
        inode: u64,
        generation_mode: u64,
        magic_names: u64
    });
    literal!(File { thread, file, overlay, devices, inode, generation_mode, magic_names });
    implements!(File: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Uring {
        thread: u64,
        step: u64,
        ring: u64,
        request: u64,
        value: u64,
        comm_start: u64,
        comm_end: u64,
        cgroup: u64
    });
    literal!(Uring { thread, step, ring, request, value, comm_start, comm_end, cgroup });
    implements!(Uring: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(User {
        thread: u64,
        probe_returns: u64,
        stack: u64,
        result: u64,
        comm_start: u64,
        comm_end: u64,
        cgroup: u64
    });
    literal!(User { thread, probe_returns, stack, result, comm_start, comm_end, cgroup });
    implements!(User: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);

    fields!(Freed { file: u64 });
    literal!(Freed { file });
    implements!(Freed: Clone, Copy, Debug, Default, PartialEq, Eq, Fields, Auto);
}

mod raw_bio {
    use iotracer_common::raw::bio::{
        DISCARD, FUA, IDLE, META, NOWAIT, OF_CALL, OF_DEVICE, OF_FILE, OF_FILESYSTEM, OPERATION,
        OWNER, PREFLUSH, RAHEAD, READ, SYNC, WRITE, ZEROES,
    };

    const _: u32 = OPERATION;
    const _: u32 = READ;
    const _: u32 = WRITE;
    const _: u32 = DISCARD;
    const _: u32 = ZEROES;
    const _: u32 = OWNER;
    const _: u32 = OF_FILE;
    const _: u32 = OF_CALL;
    const _: u32 = OF_FILESYSTEM;
    const _: u32 = OF_DEVICE;
    const _: u32 = SYNC;
    const _: u32 = META;
    const _: u32 = IDLE;
    const _: u32 = FUA;
    const _: u32 = PREFLUSH;
    const _: u32 = RAHEAD;
    const _: u32 = NOWAIT;
}

mod raw_call {
    use iotracer_common::raw::call::{
        APPEND, CREATED, DIRECT, DSYNC, KERNEL_THREAD, NOWAIT, TARGET, URING_THREAD,
    };

    const _: u32 = DIRECT;
    const _: u32 = APPEND;
    const _: u32 = NOWAIT;
    const _: u32 = DSYNC;
    const _: u32 = TARGET;
    const _: u32 = CREATED;
    const _: u32 = KERNEL_THREAD;
    const _: u32 = URING_THREAD;
}

mod raw_callback {
    use iotracer_common::raw::callback::{HOOKED, NONE, UNSEEN, URING};

    const _: u64 = NONE;
    const _: u64 = URING;
    const _: u64 = HOOKED;
    const _: u64 = UNSEEN;
}

mod raw_landmark {
    use iotracer_common::raw::landmark::{CACHE_MISS, JOURNAL_WAIT};

    const _: u64 = CACHE_MISS;
    const _: u64 = JOURNAL_WAIT;
}

mod raw_stage {
    use iotracer_common::raw::stage::{DONE, ENDED, ISSUED, WRITTEN};

    const _: u32 = ISSUED;
    const _: u32 = DONE;
    const _: u32 = WRITTEN;
    const _: u32 = ENDED;
}

mod raw_uring {
    use iotracer_common::raw::uring::{
        BATCH, COMPLETE, CREATE, DEFER, ENTER, FAIL_LINK, FAILED, FILE_GET, FOLLOWED, KIND, LEAVE,
        LINK, LOCAL_WORK, OVERFLOW, POLL_ARM, QUEUE_WORK, REGISTER, REGISTERED, SETUP, SHORT_WRITE,
        SUBMIT, TASK_ADD, TASK_WORK, WAIT, WORK,
    };

    const _: u32 = KIND;
    const _: u32 = FOLLOWED;
    const _: u32 = SETUP;
    const _: u32 = REGISTER;
    const _: u32 = ENTER;
    const _: u32 = BATCH;
    const _: u32 = WORK;
    const _: u32 = LEAVE;
    const _: u32 = CREATE;
    const _: u32 = REGISTERED;
    const _: u32 = SUBMIT;
    const _: u32 = FILE_GET;
    const _: u32 = QUEUE_WORK;
    const _: u32 = DEFER;
    const _: u32 = LINK;
    const _: u32 = FAIL_LINK;
    const _: u32 = POLL_ARM;
    const _: u32 = TASK_ADD;
    const _: u32 = FAILED;
    const _: u32 = SHORT_WRITE;
    const _: u32 = COMPLETE;
    const _: u32 = OVERFLOW;
    const _: u32 = WAIT;
    const _: u32 = TASK_WORK;
    const _: u32 = LOCAL_WORK;
}

mod snapshot {
    use crate::Auto;
    use iotracer_common::{
        event::Event,
        log::{Log, Status},
        snapshot::{BATCH, Copier, Item, Progress, Snapshot, Stream},
    };
    use std::{fmt::Debug, ops::DerefMut};

    const _: usize = BATCH;

    implements!(Copier<Vec<Event>>: Debug, Auto);
    fn copier_storage_for<S: DerefMut<Target = [Event]>>(status: &Status) -> usize {
        Copier::<S>::storage_for(status)
    }
    fn copier_new<S: DerefMut<Target = [Event]>>(storage: S) -> Copier<S> {
        Copier::<S>::new(storage)
    }
    fn copier_step<S: DerefMut<Target = [Event]>>(
        this: &mut Copier<S>,
        log: &Log<impl DerefMut<Target = [Event]>>,
    ) -> Progress {
        Copier::<S>::step(this, log)
    }
    fn copier_finish<S: DerefMut<Target = [Event]>>(this: Copier<S>, length: usize) -> Snapshot<S> {
        Copier::<S>::finish(this, length)
    }

    const _: fn(usize) -> Progress = Progress::Done;
    const _: &[Progress] = &[Progress::Behind, Progress::Outgrown];
    fn match_progress(value: Progress) {
        match value {
            Progress::Behind | Progress::Outgrown | Progress::Done(..) => {}
        }
    }
    implements!(Progress: Clone, Copy, Debug, PartialEq, Eq, Auto);

    implements!(Snapshot<Vec<Event>>: Debug, Auto);
    fn snapshot_read_at<S: DerefMut<Target = [Event]>>(
        this: &mut Snapshot<S>,
        offset: u64,
        buffer: &mut [u8],
    ) -> usize {
        Snapshot::<S>::read_at(this, offset, buffer)
    }

    implements!(Stream: Clone, Copy, Debug, Auto);
    const _: fn(&Status) -> Stream = Stream::new;
    fn stream_next(this: &mut Stream, log: &Log<impl DerefMut<Target = [Event]>>) -> Option<Item> {
        Stream::next(this, log)
    }
    fn stream_read(buffer: &mut [u8], next: impl FnMut() -> Option<Item>) -> usize {
        Stream::read(buffer, next)
    }

    const _: fn(Event) -> Item = Item::Event;
    const _: fn(u64) -> Item = Item::Lost;
    const _: &[Item] = &[Item::Reset];
    fn match_item(value: Item) {
        match value {
            Item::Event(..) | Item::Lost(..) | Item::Reset => {}
        }
    }
    implements!(Item: Clone, Copy, Debug, PartialEq, Eq, Auto);
}

mod sort {
    use iotracer_common::sort::sort_by_key;

    fn call_sort_by_key<T: Copy, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
        sort_by_key(items, key);
    }
}

mod text {
    use crate::Auto;
    use iotracer_common::text::{Text, read_at};
    use std::fmt::{self, Debug};

    implements!(Text<8>: Clone, Copy, Debug, Default, fmt::Write, Auto);
    fn text_format<const N: usize>(arguments: fmt::Arguments<'_>) -> Result<Text<N>, fmt::Error> {
        Text::<N>::format(arguments)
    }
    fn text_as_bytes<const N: usize>(this: &Text<N>) -> &[u8] {
        Text::<N>::as_bytes(this)
    }

    const _: fn(&[u8], u64, &mut [u8]) -> usize = read_at;
}

mod transfer {
    use crate::Auto;
    use iotracer_common::{
        event::{Direction, Event, Task},
        transfer::{Attempt, Outcome, QUEUED, Transfer},
    };
    use std::fmt::Debug;

    const _: i64 = QUEUED;

    fields!(Attempt {
        inode: u64,
        time_ns: u64,
        task: Task,
        direction: Direction,
        offset: u64,
        requested: u64,
        appends: bool,
        uring: bool
    });
    literal!(Attempt { inode, time_ns, task, direction, offset, requested, appends, uring });
    implements!(Attempt: Clone, Copy, Debug, Auto);

    implements!(Transfer: Clone, Copy, Debug, Auto);
    const _: fn(Attempt) -> Transfer = Transfer::new;
    const _: fn(&Transfer) -> u64 = Transfer::inode;
    const _: fn(&Transfer, &Attempt) -> bool = Transfer::is_continued_by;
    const _: fn(&mut Transfer, Event) -> Option<Event> = Transfer::hold;
    const _: fn(&mut Transfer, i64, u64) -> Outcome = Transfer::end_attempt;
    const _: fn(&Transfer) -> Option<Event> = Transfer::event;

    fields!(Outcome { bio: Option<Event>, finished: bool });
    literal!(Outcome { bio, finished });
    implements!(Outcome: Clone, Copy, Debug, PartialEq, Eq, Auto);
}
