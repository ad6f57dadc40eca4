//! From an open file to the names of the functions that serve it.

use crate::programs::{Programs, Runnable};
use anyhow::Result;
use iotracer_capture::descriptor;
use iotracer_common::abi::{FileMode, Magic};
use nix::sys::stat::fstat;
use std::{ffi::CStr, os::fd::BorrowedFd};

/// Looks at the kernel's memory, through programs that are run on request.
pub(crate) struct Inspector {
    probe_read: Runnable,
    name_function: Runnable,
}

/// A function's name, and that of its module or else nothing.
pub(crate) struct Symbol {
    pub name: String,
    pub module: String,
}

impl Inspector {
    pub(crate) fn new(programs: &Programs) -> Result<Self> {
        Ok(Self {
            probe_read: programs.runnable("probe_read")?,
            name_function: programs.runnable("name_function")?,
        })
    }

    /// Follows the pointer in each of `fields` in turn.
    pub(crate) fn follow(&self, programs: &Programs, from: u64, fields: &[&str]) -> Result<u64> {
        fields.iter().try_fold(from, |at, field| match at {
            0 => Ok(0),
            _ => programs.run_for_word(&self.probe_read, &[at + programs.types.offset(field)?]),
        })
    }

    /// The address of one of this process's open files.
    pub(crate) fn file(&self, programs: &Programs, descriptor: u64) -> Result<u64> {
        let task = programs.run_for_word(&self.probe_read, &[0])?;
        // Another thread can replace the table with a larger one at any moment.
        let table = || {
            self.follow(programs, task, &["task_struct.files", "files_struct.fdt", "fdtable.fd"])
        };
        loop {
            let before = table()?;
            let file = programs.run_for_word(&self.probe_read, &[before + descriptor * 8])?;
            if table()? == before {
                return Ok(file);
            }
        }
    }

    fn superblock(&self, programs: &Programs, file: BorrowedFd<'_>) -> Result<u64> {
        let file = self.file(programs, descriptor(file))?;
        self.follow(programs, file, &["file.f_inode", "inode.i_sb"])
    }

    /// The magic number of a file's superblock. `statfs` may give that of a server's instead.
    pub(crate) fn magic(&self, programs: &Programs, file: BorrowedFd<'_>) -> Result<Magic> {
        let magic =
            self.follow(programs, self.superblock(programs, file)?, &["super_block.s_magic"])?;
        Ok(Magic(magic as u32))
    }

    /// The name of the superblock that a file is in, padded with NULs.
    pub(crate) fn filesystem_name(
        &self,
        programs: &Programs,
        file: BorrowedFd<'_>,
    ) -> Result<Vec<u8>> {
        let name = self.superblock(programs, file)? + programs.types.offset("super_block.s_id")?;
        let words =
            (0..4).map(|index| programs.run_for_word(&self.probe_read, &[name + index * 8]));
        Ok(words.collect::<Result<Vec<_>>>()?.into_iter().flat_map(u64::to_ne_bytes).collect())
    }

    /// The address of a file's `struct file_operations`. One that is not a block device may have
    /// been opened with `O_PATH`.
    pub(crate) fn table(&self, programs: &Programs, file: BorrowedFd<'_>) -> Result<u64> {
        let address = self.file(programs, descriptor(file))?;
        if FileMode(fstat(file)?.st_mode as u16).file_type() == FileMode::BLOCK_DEVICE {
            self.follow(programs, address, &["file.f_op"])
        } else {
            self.follow(programs, address, &["file.f_inode", "inode.i_fop"])
        }
    }

    /// The function in a member of a table, if there is one.
    pub(crate) fn operation(
        &self,
        programs: &Programs,
        table: u64,
        member: &str,
    ) -> Result<Option<Symbol>> {
        match self.follow(programs, table, &[&format!("file_operations.{member}")])? {
            0 => Ok(None),
            address => self.symbol(programs, address).map(Some),
        }
    }

    pub(crate) fn symbol(&self, programs: &Programs, address: u64) -> Result<Symbol> {
        let answer = programs.run(&self.name_function, &[address])?;
        let text = CStr::from_bytes_until_nul(&answer)?.to_string_lossy();
        let (name, module) = text.split_once(" [").unwrap_or((&text, ""));
        Ok(Symbol { name: name.into(), module: module.trim_end_matches(']').into() })
    }
}
