// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What the compiler knows of this kernel's structures, for each Constant of
 * common/src/hooks/layout.rs. Like asm-offsets.c, this is only compiled to assembly, from which
 * Kbuild takes the marked lines as Rust.
 */

#include <linux/backing-dev-defs.h>
#include <linux/blk-mq.h>
#include <linux/filelock.h>
#include <linux/fs.h>
#include <linux/iomap.h>
#include <linux/mm.h>
#include <linux/mount.h>
#include <linux/pagemap.h>
#include <linux/sched.h>
#include <linux/uio.h>
#include <linux/version.h>

#define CONSTANT(name, value, bytes)                                   \
	asm volatile("\n.ascii \"->(Constant::" #name ", %c0, %c1),\"" \
		     : : "i"(value), "i"(bytes))
#define FIELD(name, type, member) \
	CONSTANT(name, offsetof(struct type, member), sizeof_field(struct type, member))
#define VALUE(name, value) CONSTANT(name, (__force u64)(value), 0)

/*
 * How struct mount begins, which no header shows to a module. It is only read without faulting, and
 * a recording says so if a walk with these offsets does not come to the top of the mount tree.
 */
struct mount_start {
	struct hlist_node mnt_hash;
	void *mnt_parent;
	struct dentry *mnt_mountpoint;
	struct vfsmount mnt;
};

/* Likewise for two structures that are private to the lookup of paths. */
struct nameidata_start {
	struct path path;
	struct qstr last;
	struct path root;
	struct inode *inode;
	unsigned int flags, state;
	unsigned int seq, next_seq, m_seq, r_seq;
	int last_type;
};

struct open_flags_start {
	int open_flag;
};

static void __used layout(void)
{
	FIELD(KI_POS, kiocb, ki_pos);
	FIELD(KI_FLAGS, kiocb, ki_flags);
	FIELD(KI_COMPLETE, kiocb, ki_complete);
	FIELD(ITER_COUNT, iov_iter, count);
	FIELD(F_FLAGS, file, f_flags);
	FIELD(F_IOCB_FLAGS, file, f_iocb_flags);
	FIELD(F_MODE, file, f_mode);
	FIELD(F_INODE, file, f_inode);
	FIELD(F_DENTRY, file, f_path.dentry);
	FIELD(F_MOUNT, file, f_path.mnt);
	FIELD(I_MODE, inode, i_mode);
	FIELD(I_INO, inode, i_ino);
	FIELD(I_GENERATION, inode, i_generation);
	FIELD(I_NLINK, inode, i_nlink);
	FIELD(I_RDEV, inode, i_rdev);
	FIELD(I_SIZE, inode, i_size);
	FIELD(I_FOP, inode, i_fop);
	FIELD(I_SB, inode, i_sb);
	FIELD(I_ALIASES, inode, i_dentry.first);
	CONSTANT(I_RWSEM, offsetof(struct inode, i_rwsem), sizeof(long));
	FIELD(I_DATA_HOST, inode, i_data.host);
	FIELD(RWSEM_OWNER, rw_semaphore, owner);
	FIELD(MUTEX_OWNER, mutex, owner);
	FIELD(D_PARENT, dentry, d_parent);
	FIELD(D_INODE, dentry, d_inode);
	FIELD(D_SB, dentry, d_sb);
	FIELD(D_NAME, dentry, d_name.name);
	FIELD(D_LENGTH, dentry, d_name.len);
	FIELD(D_NEXT_ALIAS, dentry, d_alias.next);
	FIELD(S_DEV, super_block, s_dev);
	FIELD(S_MAGIC, super_block, s_magic);
	FIELD(S_FLAGS, super_block, s_flags);
	FIELD(S_ROOT, super_block, s_root);
	FIELD(S_TYPE, super_block, s_type);
	FIELD(S_FS_INFO, super_block, s_fs_info);
	FIELD(S_FROZEN, super_block, s_writers.frozen);
	CONSTANT(S_WRITERS, offsetof(struct super_block, s_writers.rw_sem), sizeof(long));
	FIELD(PATH_DENTRY, path, dentry);
	FIELD(PATH_MOUNT, path, mnt);
	FIELD(MNT_ROOT, vfsmount, mnt_root);
	FIELD(MOUNT_PARENT, mount_start, mnt_parent);
	FIELD(MOUNT_POINT, mount_start, mnt_mountpoint);
	CONSTANT(MOUNT_VFSMOUNT, offsetof(struct mount_start, mnt), sizeof(void *));
	FIELD(RENAME_FROM, renamedata, old_dentry);
	FIELD(RENAME_TO, renamedata, new_dentry);
	FIELD(IA_VALID, iattr, ia_valid);
	FIELD(IA_SIZE, iattr, ia_size);
	FIELD(IA_FILE, iattr, ia_file);
	FIELD(IOMAP_FLAGS, iomap_iter, flags);
	FIELD(IOMAP_ADDRESS, iomap_iter, iomap.addr);
	FIELD(IOMAP_OFFSET, iomap_iter, iomap.offset);
	FIELD(IOMAP_LENGTH, iomap_iter, iomap.length);
	FIELD(WALK_DENTRY, nameidata_start, path.dentry);
	FIELD(WALK_MOUNT, nameidata_start, path.mnt);
	FIELD(WALK_LAST, nameidata_start, last.name);
	FIELD(WALK_LAST_TYPE, nameidata_start, last_type);
	FIELD(OPEN_FLAGS, open_flags_start, open_flag);
	FIELD(FLOCK_TYPE, flock, l_type);
	FIELD(FLOCK_WHENCE, flock, l_whence);
	FIELD(FLOCK_START, flock, l_start);
	FIELD(FLOCK_LENGTH, flock, l_len);
	FIELD(LOCK_BLOCKER, file_lock, c.flc_blocker);
	FIELD(LOCK_FILE, file_lock, c.flc_file);
	FIELD(LOCK_FLAGS, file_lock, c.flc_flags);
	FIELD(LOCK_TYPE, file_lock, c.flc_type);
	FIELD(LOCK_PID, file_lock, c.flc_pid);
	FIELD(FAULT_AREA, vm_fault, vma);
	FIELD(FAULT_PAGE, vm_fault, pgoff);
	FIELD(FAULT_FLAGS, vm_fault, flags);
	FIELD(AREA_FILE, vm_area_struct, vm_file);
	FIELD(READAHEAD_MAPPING, readahead_control, mapping);
	FIELD(BI_NEXT, bio, bi_next);
	FIELD(BI_OPF, bio, bi_opf);
	FIELD(BI_FLAGS, bio, bi_flags);
	FIELD(BI_STATUS, bio, bi_status);
	FIELD(BI_REMAINING, bio, __bi_remaining);
	FIELD(BI_SECTOR, bio, bi_iter.bi_sector);
	FIELD(BI_SIZE, bio, bi_iter.bi_size);
	FIELD(BI_INDEX, bio, bi_iter.bi_idx);
#if LINUX_VERSION_CODE >= KERNEL_VERSION(7, 3, 0)
	FIELD(BI_DONE, bio, bi_iter.bi_offset);
#else
	FIELD(BI_DONE, bio, bi_iter.bi_bvec_done);
#endif
	FIELD(BI_VECTOR, bio, bi_io_vec);
	FIELD(BI_COUNT, bio, bi_vcnt);
	FIELD(BI_CAPACITY, bio, bi_max_vecs);
	FIELD(BI_PRIVATE, bio, bi_private);
	FIELD(BV_PAGE, bio_vec, bv_page);
	FIELD(BV_LENGTH, bio_vec, bv_len);
	FIELD(BV_OFFSET, bio_vec, bv_offset);
	FIELD(BD_DEV, block_device, bd_dev);
	FIELD(BD_HOLDER, block_device, bd_holder);
	FIELD(BD_QUEUE, block_device, bd_queue);
	FIELD(RQ_FLAGS, request, rq_flags);
	FIELD(PAGE_FLAGS, page, flags);
	FIELD(PAGE_HEAD, page, compound_info);
	FIELD(PAGE_MAPPING, folio, mapping);
	FIELD(PAGE_INDEX, folio, index);
	FIELD(TASK_PID, task_struct, pid);
	FIELD(TASK_TGID, task_struct, tgid);
	FIELD(TASK_FLAGS, task_struct, flags);
	CONSTANT(TASK_COMM_START, offsetof(struct task_struct, comm[0]), TASK_COMM_LEN / 2);
	CONSTANT(TASK_COMM_END, offsetof(struct task_struct, comm[8]), TASK_COMM_LEN / 2);
	FIELD(TASK_MM, task_struct, mm);
	FIELD(MM_START_STACK, mm_struct, start_stack);
#ifdef CONFIG_X86_64
	FIELD(STACK_REGISTER, pt_regs, sp);
	FIELD(PROGRAM_COUNTER, pt_regs, ip);
	FIELD(FRAME_REGISTER, pt_regs, bp);
	FIELD(TASK_THREAD_POINTER, task_struct, thread.fsbase);
#elif defined(CONFIG_ARM64)
	FIELD(STACK_REGISTER, pt_regs, sp);
	FIELD(PROGRAM_COUNTER, pt_regs, pc);
#endif
	FIELD(KI_FILE, kiocb, ki_filp);
	FIELD(F_MAPPING, file, f_mapping);
	FIELD(MAPPING_HOST, address_space, host);
	FIELD(BI_DEVICE, bio, bi_bdev);
	FIELD(RQ_BIO, request, bio);
	VALUE(PageSize, sizeof(struct page));
	VALUE(BioVecSize, sizeof(struct bio_vec));
	VALUE(PercpuRwsemSize, sizeof(struct percpu_rw_semaphore));
	VALUE(Locked, PG_locked);
	VALUE(UpToDate, PG_uptodate);
	VALUE(Writeback, PG_writeback);
	VALUE(Sync, __REQ_SYNC);
	VALUE(Meta, __REQ_META);
	VALUE(Idle, __REQ_IDLE);
	VALUE(Fua, __REQ_FUA);
	VALUE(Preflush, __REQ_PREFLUSH);
	VALUE(Readahead, __REQ_RAHEAD);
	VALUE(Nowait, __REQ_NOWAIT);
	VALUE(Pinned, BIO_PAGE_PINNED);
	VALUE(ZoneAppend, REQ_OP_ZONE_APPEND);
	VALUE(ZonePlugging, BIO_ZONE_WRITE_PLUGGING);
	VALUE(FlushSequence, __RQF_FLUSH_SEQ);
	VALUE(ReasonSync, WB_REASON_SYNC);
	VALUE(PageShift, PAGE_SHIFT);
}
