//! Uses that compile against the release and not against this tree. `lib.rs` leaves this file out.

mod common_capture_facts {
    use iotracer_common::capture::facts::{Fact, Facts};

    fn match_fact(value: Fact) {
        match value {
            Fact::KI_POS
            | Fact::KI_FLAGS
            | Fact::KI_COMPLETE
            | Fact::ITER_COUNT
            | Fact::F_FLAGS
            | Fact::F_IOCB_FLAGS
            | Fact::F_MODE
            | Fact::F_INODE
            | Fact::F_DENTRY
            | Fact::USER_DENTRY
            | Fact::I_MODE
            | Fact::I_INO
            | Fact::I_GENERATION
            | Fact::I_NLINK
            | Fact::I_RDEV
            | Fact::I_SB
            | Fact::I_ALIASES
            | Fact::D_PARENT
            | Fact::D_INODE
            | Fact::D_SB
            | Fact::D_NAME
            | Fact::D_LENGTH
            | Fact::D_NEXT_ALIAS
            | Fact::S_DEV
            | Fact::S_MAGIC
            | Fact::S_ROOT
            | Fact::S_TYPE
            | Fact::S_FS_INFO
            | Fact::PATH_DENTRY
            | Fact::RENAME_FROM
            | Fact::RENAME_TO
            | Fact::FAULT_AREA
            | Fact::FAULT_PAGE
            | Fact::FAULT_FLAGS
            | Fact::AREA_FILE
            | Fact::READAHEAD_MAPPING
            | Fact::BI_NEXT
            | Fact::BI_OPF
            | Fact::BI_FLAGS
            | Fact::BI_STATUS
            | Fact::BI_REMAINING
            | Fact::BI_SECTOR
            | Fact::BI_SIZE
            | Fact::BI_INDEX
            | Fact::BI_DONE
            | Fact::BI_VECTOR
            | Fact::BI_COUNT
            | Fact::BI_CAPACITY
            | Fact::BI_PRIVATE
            | Fact::BV_PAGE
            | Fact::BV_LENGTH
            | Fact::BV_OFFSET
            | Fact::BD_DEV
            | Fact::BD_HOLDER
            | Fact::RQ_FLAGS
            | Fact::PAGE_FLAGS
            | Fact::PAGE_HEAD
            | Fact::PAGE_MAPPING
            | Fact::PAGE_INDEX
            | Fact::TASK_PID
            | Fact::TASK_TGID
            | Fact::TASK_FLAGS
            | Fact::TASK_COMM_START
            | Fact::TASK_COMM_END
            | Fact::REQUEST_RING
            | Fact::REQUEST_OPCODE
            | Fact::REQUEST_DATA
            | Fact::REQUEST_RESULT
            | Fact::REQUEST_WORK
            | Fact::STACK_REGISTER
            | Fact::RESULT_REGISTER
            | Fact::KI_FILE
            | Fact::F_MAPPING
            | Fact::MAPPING_HOST
            | Fact::BI_DEVICE
            | Fact::RQ_BIO
            | Fact::PageSize
            | Fact::BioVecSize
            | Fact::Locked
            | Fact::UpToDate
            | Fact::Writeback
            | Fact::Sync
            | Fact::Meta
            | Fact::Idle
            | Fact::Fua
            | Fact::Preflush
            | Fact::Readahead
            | Fact::Nowait
            | Fact::Pinned
            | Fact::ZoneAppend
            | Fact::FlushSequence
            | Fact::Options
            | Fact::RingMask
            | Fact::Salt
            | Fact::PageShift => {}
        }
    }

    fields!(Facts { 0: [u64; 95] });
    const _: fn([u64; 95]) -> Facts = Facts;
}

mod common_raw {
    use iotracer_common::raw::Record;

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
}
