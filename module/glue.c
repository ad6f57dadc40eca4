// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * Bindings for what the kernel crate lacks: structures that bindgen is not shown, macros and
 * inline functions. Nothing is decided here. sys/glue.rs declares these functions, and those
 * of probes.c and redirect.c, for Rust and must be kept in step.
 */

#include <linux/bio.h>
#include <linux/blkdev.h>
#include <linux/cgroup.h>
#include <linux/completion.h>
#include <linux/file.h>
#include <linux/fs_struct.h>
#include <linux/fsnotify_backend.h>
#include <linux/module.h>
#include <linux/namei.h>
#include <linux/pagemap.h>
#include <linux/proc_fs.h>
#include <linux/sched/task_stack.h>
#include <linux/slab.h>
#include <linux/stacktrace.h>
#include <linux/uaccess.h>
#include <linux/version.h>
#include <linux/vmalloc.h>

#if LINUX_VERSION_CODE < KERNEL_VERSION(7, 2, 0)
#error "iotracer's module needs Linux 7.2 or later. Use the eBPF backend, which needs no module"
#endif

#if defined(CONFIG_PREEMPT_RT) || !defined(CONFIG_64BIT)
#error "iotracer needs a 64-bit kernel without PREEMPT_RT: its hooks take spinlocks in atomic context"
#endif

/* Only Rust calls these functions, so no header declares them. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wmissing-declarations"

/* The parameters of Rust's module! macro do not appear in sysfs. */
static unsigned int MAX_EVENTS = 10;
module_param(MAX_EVENTS, uint, 0444);
MODULE_PARM_DESC(MAX_EVENTS, "Capacity of a log when 'add' names none");

unsigned int iotracer_max_events(void)
{
	return MAX_EVENTS;
}

/* Locks */

unsigned long iotracer_lock(spinlock_t *lock)
{
	unsigned long flags;

	spin_lock_irqsave(lock, flags);
	return flags;
}

bool iotracer_try_lock(spinlock_t *lock, unsigned long *flags)
{
	return spin_trylock_irqsave(lock, *flags);
}

void iotracer_unlock(spinlock_t *lock, unsigned long flags)
{
	spin_unlock_irqrestore(lock, flags);
}

/* What hooks look at */

/* The field as it is, which for a folio outside the page cache is no mapping. */
struct address_space *iotracer_bio_mapping(struct bio *bio)
{
	return READ_ONCE(page_folio(bio_page(bio))->mapping);
}

bool iotracer_peek(void *into, unsigned long address, size_t size)
{
	return !copy_from_kernel_nofault(into, (void *)address, size);
}

bool iotracer_peek_user(void *into, unsigned long address, size_t size)
{
	return !copy_from_user_nofault(into, (void __user *)address, size);
}

u64 iotracer_user_registers(void)
{
	return (u64)task_pt_regs(current);
}

void iotracer_kernel_stack(struct task_struct *task, unsigned long *frames, unsigned int count)
{
#ifdef CONFIG_STACKTRACE
	stack_trace_save_tsk(task, frames, count, 0);
#endif
}

u64 iotracer_cgroup(void)
{
#ifdef CONFIG_CGROUPS
	/* This holds off RCU as well, and is not a call. */
	guard(preempt)();
	return cgroup_id(task_dfl_cgroup(current));
#else
	return 0;
#endif
}

u64 iotracer_ancestor_cgroup(u32 level)
{
#ifdef CONFIG_CGROUPS
	struct cgroup *own;

	guard(preempt)();
	own = task_dfl_cgroup(current);
	if (level <= own->level)
		return cgroup_id(cgroup_ancestor(own, level));
#endif
	return 0;
}

/* The structure is private, but the function only adds to the pointer that it is given. */
u64 iotracer_user_dentry(void)
{
	const struct file *file = ERR_PTR(-MAX_ERRNO);

	return (u64)backing_file_user_path(file) - (u64)file + offsetof(struct path, dentry);
}

/* Memory that user space can map */

void *iotracer_shared_new(size_t size)
{
	return vmalloc_user(size);
}

int iotracer_shared_map(void *memory, struct vm_area_struct *area)
{
	return remap_vmalloc_range(area, memory, area->vm_pgoff);
}

void iotracer_shared_free(void *memory)
{
	vfree(memory);
}

/* Paths */

struct file *iotracer_file_get(unsigned int descriptor)
{
	return fget_raw(descriptor);
}

int iotracer_resolve(const char *name, struct path *path)
{
	return kern_path(name, LOOKUP_FOLLOW, path);
}

void iotracer_working_directory(struct path *path)
{
	get_fs_pwd(current->fs, path);
}

struct inode *iotracer_real_inode(struct dentry *dentry)
{
	return d_real_inode(dentry);
}

/* Marks, which keep an inode in memory until it is deleted or unmounted */

struct mark_group {
	struct fsnotify_group *group;
	struct completion freed;
};

static void free_mark(struct fsnotify_mark *mark)
{
	kfree(mark);
}

static void free_group(struct fsnotify_group *group)
{
	complete(group->private);
}

static const struct fsnotify_ops mark_ops = {
	.free_mark = free_mark,
	.free_group_priv = free_group,
};

struct mark_group *iotracer_mark_group_new(void)
{
	struct mark_group *marks = kzalloc(sizeof(*marks), GFP_KERNEL);
	struct fsnotify_group *group;

	if (!marks)
		return ERR_PTR(-ENOMEM);
	group = fsnotify_alloc_group(&mark_ops, 0);
	if (IS_ERR(group)) {
		kfree(marks);
		return ERR_CAST(group);
	}
	init_completion(&marks->freed);
	group->private = &marks->freed;
	marks->group = group;
	return marks;
}

/* Returns once nothing can call into mark_ops, which an unmount in progress still may. */
void iotracer_mark_group_free(struct mark_group *marks)
{
	fsnotify_put_group(marks->group);
	wait_for_completion(&marks->freed);
	fsnotify_wait_marks_destroyed();
	kfree(marks);
}

struct fsnotify_mark *iotracer_mark_new(struct mark_group *marks, struct inode *inode)
{
	struct fsnotify_mark *mark = kzalloc(sizeof(*mark), GFP_KERNEL);
	int error;

	if (!mark)
		return ERR_PTR(-ENOMEM);
	fsnotify_init_mark(mark, marks->group);
	error = fsnotify_add_inode_mark(mark, inode, 0);
	if (!error)
		return mark;
	fsnotify_put_mark(mark);
	return ERR_PTR(error);
}

void iotracer_mark_free(struct fsnotify_mark *mark)
{
	fsnotify_destroy_mark(mark, mark->group);
	fsnotify_put_mark(mark);
}

/* procfs */

/* The start of every file's data. kCFI needs Rust's structure to have the same name. */
struct proc_handlers {
	void *(*open)(const struct proc_handlers *self, bool reading, bool writing);
	ssize_t (*read)(const struct proc_handlers *self, void *state, char __user *buffer,
			size_t size, loff_t *position);
	ssize_t (*write)(const struct proc_handlers *self, const char __user *buffer, size_t size);
	void (*release)(void *state);
};

static int on_open(struct inode *inode, struct file *file)
{
	const struct proc_handlers *handlers = pde_data(inode);

	file->private_data = handlers->open(handlers, file->f_mode & FMODE_READ,
					    file->f_mode & FMODE_WRITE);
	return PTR_ERR_OR_ZERO(file->private_data);
}

static ssize_t on_read(struct file *file, char __user *buffer, size_t size, loff_t *position)
{
	const struct proc_handlers *handlers = pde_data(file_inode(file));

	return handlers->read(handlers, file->private_data, buffer, size, position);
}

static ssize_t on_write(struct file *file, const char __user *buffer, size_t size, loff_t *position)
{
	const struct proc_handlers *handlers = pde_data(file_inode(file));

	return handlers->write(handlers, buffer, size);
}

static int on_release(struct inode *inode, struct file *file)
{
	const struct proc_handlers *handlers = pde_data(inode);

	handlers->release(file->private_data);
	return 0;
}

static const struct proc_ops proc_ops = {
	.proc_open = on_open,
	.proc_read = on_read,
	.proc_write = on_write,
	.proc_lseek = default_llseek,
	.proc_release = on_release,
};

struct proc_dir_entry *iotracer_proc_directory(const char *name, umode_t mode,
					       struct proc_dir_entry *parent)
{
	return proc_mkdir_mode(name, mode, parent);
}

struct proc_dir_entry *iotracer_proc_file(const char *name, umode_t mode,
					  struct proc_dir_entry *parent,
					  struct proc_handlers *handlers)
{
	return proc_create_data(name, mode, parent, &proc_ops, handlers);
}

void iotracer_proc_remove(struct proc_dir_entry *entry)
{
	proc_remove(entry);
}
