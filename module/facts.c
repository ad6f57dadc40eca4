// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * What the compiler knows of this kernel's structures, under the names that
 * common/src/capture/facts.rs asks for.
 */

#include <linux/blk-mq.h>
#include <linux/fs.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/sched.h>
#include <linux/uio.h>

/* Only Rust calls this file's function, so no header declares it. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wmissing-declarations"

#define FIELD(type, member) \
	{ #type "." #member, offsetof(struct type, member), sizeof_field(struct type, member) }
#define SIZE(type) { #type, sizeof(struct type) }
#define CONSTANT(name) { #name, (__force u64)name }

static const struct {
	const char *name;
	u64 value;
	u64 bytes;
} facts[] = {
	FIELD(kiocb, ki_pos),
	FIELD(kiocb, ki_flags),
	FIELD(kiocb, ki_complete),
	FIELD(iov_iter, count),
	FIELD(file, f_flags),
	FIELD(file, f_iocb_flags),
	FIELD(file, f_mode),
	FIELD(file, f_inode),
	FIELD(file, f_path.dentry),
	FIELD(inode, i_mode),
	FIELD(inode, i_ino),
	FIELD(inode, i_generation),
	FIELD(inode, i_nlink),
	FIELD(inode, i_rdev),
	FIELD(inode, i_sb),
	FIELD(inode, i_dentry.first),
	FIELD(dentry, d_parent),
	FIELD(dentry, d_inode),
	FIELD(dentry, d_sb),
	FIELD(dentry, d_name.name),
	FIELD(dentry, d_name.len),
	FIELD(dentry, d_alias.next),
	FIELD(super_block, s_dev),
	FIELD(super_block, s_magic),
	FIELD(super_block, s_type),
	FIELD(super_block, s_fs_info),
	FIELD(path, dentry),
	FIELD(renamedata, old_dentry),
	FIELD(renamedata, new_dentry),
	FIELD(vm_fault, vma),
	FIELD(vm_fault, pgoff),
	FIELD(vm_fault, flags),
	FIELD(vm_area_struct, vm_file),
	FIELD(readahead_control, mapping),
	FIELD(bio, bi_next),
	FIELD(bio, bi_opf),
	FIELD(bio, bi_status),
	FIELD(bio, __bi_remaining),
	FIELD(bio, bi_iter.bi_sector),
	FIELD(bio, bi_iter.bi_size),
	FIELD(bio, bi_iter.bi_idx),
	FIELD(bio, bi_iter.bi_offset),
	FIELD(bio, bi_io_vec),
	FIELD(bio, bi_vcnt),
	FIELD(bio, bi_max_vecs),
	FIELD(bio, bi_private),
	FIELD(bio_vec, bv_page),
	FIELD(bio_vec, bv_len),
	FIELD(bio_vec, bv_offset),
	FIELD(block_device, bd_dev),
	FIELD(block_device, bd_holder),
	FIELD(request, rq_flags),
	FIELD(page, flags),
	FIELD(page, compound_info),
	FIELD(folio, mapping),
	FIELD(folio, index),
	FIELD(task_struct, pid),
	FIELD(task_struct, tgid),
	FIELD(task_struct, flags),
	FIELD(task_struct, comm),
	FIELD(kiocb, ki_filp),
	FIELD(file, f_mapping),
	FIELD(address_space, host),
	FIELD(bio, bi_bdev),
	FIELD(request, bio),
	SIZE(page),
	SIZE(bio_vec),
	CONSTANT(PG_locked),
	CONSTANT(PG_uptodate),
	CONSTANT(PG_writeback),
	CONSTANT(__REQ_SYNC),
	CONSTANT(__REQ_META),
	CONSTANT(__REQ_IDLE),
	CONSTANT(__REQ_FUA),
	CONSTANT(__REQ_PREFLUSH),
	CONSTANT(__REQ_RAHEAD),
	CONSTANT(__REQ_NOWAIT),
	CONSTANT(REQ_OP_ZONE_APPEND),
	CONSTANT(__RQF_FLUSH_SEQ),
};

static bool is_named(const char *known, const char *name, size_t length)
{
	return strlen(known) == length && !memcmp(known, name, length);
}

bool iotracer_fact(const char *name, size_t length, u64 *value, u64 *bytes)
{
	/* This structure is private, but the function only adds to the pointer that it is given. */
	if (is_named("backing_file.user_path.dentry", name, length)) {
		const struct file *file = ERR_PTR(-MAX_ERRNO);

		*value = (u64)backing_file_user_path(file) - (u64)file + offsetof(struct path, dentry);
		*bytes = sizeof(struct dentry *);
		return true;
	}
	for (size_t index = 0; index < ARRAY_SIZE(facts); index++) {
		if (is_named(facts[index].name, name, length)) {
			*value = facts[index].value;
			*bytes = facts[index].bytes;
			return true;
		}
	}
	return false;
}
