// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The part of glue.c that binds ftrace, fprobes and tracepoints.
 *
 * kCFI lets an indirect call reach only a function of the very type that the caller uses. So the
 * kernel is given the C functions here, whose types the compiler checks, and they call Rust through
 * types made of integers and void pointers, which both compilers encode alike. scripts/check-cfi
 * compares the two.
 *
 * Unregistering waits for a grace period and patches text, so one probe serves many functions.
 */

#include <linux/blk-mq.h>
#include <linux/filelock.h>
#include <linux/fprobe.h>
#include <linux/ftrace.h>
#include <linux/kprobes.h>
#include <linux/slab.h>
#include <linux/tracepoint.h>
#include <trace/events/block.h>
#include <trace/events/filelock.h>
#include <trace/events/io_uring.h>
#include <trace/events/lock.h>
#include <trace/events/sched.h>

#include "probes.h"

/* Only Rust calls these functions, so no header declares them. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wmissing-declarations"

/* Functions */

/*
 * Modules cannot call kallsyms_lookup_name(), but a kprobe that is never enabled can. Unregistering one
 * waits for a grace period, so they stay until iotracer_forget_functions() takes them all.
 */
int iotracer_find_function(const char *name, unsigned long *address, struct kprobe **result)
{
	struct kprobe *probe __free(kfree) = kzalloc(sizeof(*probe), GFP_KERNEL);
	int error;

	if (!probe)
		return -ENOMEM;
	probe->symbol_name = name;
	probe->flags = KPROBE_FLAG_DISABLED;
	error = register_kprobe(probe);
	if (error)
		return error;
	*address = (unsigned long)probe->addr;
	*result = no_free_ptr(probe);
	return 0;
}

void iotracer_forget_functions(struct kprobe **probes, int count)
{
	unregister_kprobes(probes, count);
	for (int index = 0; index < count; index++)
		kfree(probes[index]);
}

void iotracer_function_name(unsigned long address, char *name, size_t size)
{
	snprintf(name, size, "%ps", (void *)address);
}

unsigned long iotracer_argument(struct ftrace_regs *regs, unsigned int index)
{
	return ftrace_regs_get_argument(regs, index);
}

/* The entries of functions */

#define MAX_ENTRY_TARGETS 32

typedef void (*entry_handler)(const void *context, unsigned long, unsigned long, unsigned long,
			      unsigned long);

struct entry_target {
	/* 0 in a free slot. */
	unsigned long address;
	entry_handler handler;
};

/* It is registered only while it has a target, because an empty filter matches every function. */
struct entry_probe {
	struct ftrace_ops ops;
	const void *context;
	unsigned int count;
	bool is_registered;
	struct entry_target targets[MAX_ENTRY_TARGETS];
};

/* The nth slot in which to look for a function. The first is nearly always the one. */
static __always_inline struct entry_target *entry_slot(struct entry_probe *probe,
						       unsigned long address, unsigned int nth)
{
	return &probe->targets[((address >> 4) + nth) % MAX_ENTRY_TARGETS];
}

static void notrace on_entry(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
			     struct ftrace_regs *regs)
{
	struct entry_probe *probe = container_of(ops, struct entry_probe, ops);

	preempt_disable_notrace();
	for (unsigned int nth = 0; nth < MAX_ENTRY_TARGETS; nth++) {
		struct entry_target *target = entry_slot(probe, ip, nth);

		/* Pairs with the release in iotracer_entry_probe_add(). */
		if (!is_call_site_of(ip, smp_load_acquire(&target->address)))
			continue;
		target->handler(probe->context, ftrace_regs_get_argument(regs, 0),
				ftrace_regs_get_argument(regs, 1),
				ftrace_regs_get_argument(regs, 2),
				ftrace_regs_get_argument(regs, 3));
		break;
	}
	preempt_enable_notrace();
}

struct entry_probe *iotracer_entry_probe_new(const void *context)
{
	struct entry_probe *probe = kzalloc(sizeof(*probe), GFP_KERNEL);

	if (!probe)
		return ERR_PTR(-ENOMEM);
	probe->ops.func = on_entry;
	/* PERMANENT fails where ftrace is switched off, instead of seeing nothing. */
	probe->ops.flags = FTRACE_OPS_FL_PERMANENT;
	if (!IS_ENABLED(CONFIG_DYNAMIC_FTRACE_WITH_ARGS))
		probe->ops.flags |= FTRACE_OPS_FL_SAVE_REGS;
	probe->context = context;
	return probe;
}

/* The first of the slots for `address` that holds `wanted`. */
static struct entry_target *find_entry_target(struct entry_probe *probe, unsigned long address,
					      unsigned long wanted)
{
	for (unsigned int nth = 0; nth < MAX_ENTRY_TARGETS; nth++) {
		if (entry_slot(probe, address, nth)->address == wanted)
			return entry_slot(probe, address, nth);
	}
	return NULL;
}

int iotracer_entry_probe_add(struct entry_probe *probe, unsigned long address,
			     entry_handler handler)
{
	struct entry_target *target = find_entry_target(probe, address, 0);
	int error;

	if (!target)
		return -ENOSPC;
	error = ftrace_set_filter_ip(&probe->ops, address, 0, !probe->count);
	if (error)
		return error;
	probe->count++;
	target->handler = handler;
	/* Whoever sees the address sees the handler. */
	smp_store_release(&target->address, address);
	return 0;
}

int iotracer_entry_probe_start(struct entry_probe *probe)
{
	int error;

	if (probe->is_registered || !probe->count)
		return 0;
	error = register_ftrace_function(&probe->ops);
	probe->is_registered = !error;
	return error;
}

static void stop_entry_probe(struct entry_probe *probe)
{
	if (probe->is_registered)
		unregister_ftrace_function(&probe->ops);
	probe->is_registered = false;
}

void iotracer_entry_probe_remove(struct entry_probe *probe, unsigned long address)
{
	struct entry_target *target = find_entry_target(probe, address, address);

	if (!address || !target)
		return;
	WRITE_ONCE(target->address, 0);
	/* If there is no memory for a new filter, on_entry() goes on being called and finds nothing. */
	if (--probe->count)
		ftrace_set_filter_ip(&probe->ops, address, 1, 0);
	else
		stop_entry_probe(probe);
	/* The slot may get another handler once nobody is about to call this one. */
	synchronize_rcu();
}

void iotracer_entry_probe_free(struct entry_probe *probe)
{
	stop_entry_probe(probe);
	ftrace_free_filter(&probe->ops);
	kfree(probe);
}

/* The calls of functions, from beginning to end */

struct call_probe {
	struct fprobe fprobe;
	end_handler end;
	/* The last has no handler. */
	struct call_target targets[];
};

static __always_inline struct call_target *find_call_target(struct call_probe *probe,
							    unsigned long ip)
{
	struct call_target *target = probe->targets;

	while (!is_call_site_of(ip, target->address)) {
		if (!(++target)->begin)
			return NULL;
	}
	return target;
}

static int on_begin(struct fprobe *fprobe, unsigned long ip, unsigned long return_ip,
		    struct ftrace_regs *regs, void *data)
{
	struct call_probe *probe = container_of(fprobe, struct call_probe, fprobe);
	struct call_target *target = find_call_target(probe, ip);

	return !target || !target->begin(target->context, regs, data,
					 ftrace_regs_get_argument(regs, 0),
					 ftrace_regs_get_argument(regs, 1),
					 ftrace_regs_get_stack_pointer(regs));
}

static void on_end(struct fprobe *fprobe, unsigned long ip, unsigned long return_ip,
		   struct ftrace_regs *regs, void *data)
{
	struct call_probe *probe = container_of(fprobe, struct call_probe, fprobe);
	struct call_target *target = find_call_target(probe, ip);

	if (target)
		probe->end(target->context, ftrace_regs_get_return_value(regs), data);
}

struct call_probe *iotracer_call_probe_new(const struct call_target *targets, size_t count,
					   size_t data_size, end_handler end)
{
	unsigned long *addresses __free(kfree) = kcalloc(count, sizeof(*addresses), GFP_KERNEL);
	struct call_probe *probe __free(kfree) =
		kzalloc(struct_size(probe, targets, count + 1), GFP_KERNEL);
	int error;

	if (!addresses || !probe)
		return ERR_PTR(-ENOMEM);
	for (size_t index = 0; index < count; index++) {
		probe->targets[index] = targets[index];
		addresses[index] = targets[index].address;
	}
	probe->fprobe.entry_handler = on_begin;
	probe->fprobe.exit_handler = on_end;
	probe->fprobe.entry_data_size = data_size;
	probe->end = end;
	error = register_fprobe_ips(&probe->fprobe, addresses, count);
	return error ? ERR_PTR(error) : no_free_ptr(probe);
}

unsigned long iotracer_call_probe_missed(const struct call_probe *probe)
{
	return READ_ONCE(probe->fprobe.nmissed);
}

void iotracer_call_probe_free(struct call_probe *probe)
{
	unregister_fprobe(&probe->fprobe);
	kfree(probe);
}

/* Tracepoints */

/* The data that a thunk is registered with. */
struct tracepoint_target {
	entry_handler handler;
	const void *context;
};

/*
 * Each tracepoint that can be hooked: its name, its first four arguments, and its parameters. kCFI
 * needs a thunk of each one's own type, and the compiler checks that against the headers.
 */
#define TRACEPOINTS(X)                                                                         \
	X(block_bio_complete, queue, bio, 0, 0, struct request_queue *queue, struct bio *bio)  \
	X(block_rq_complete, rq, status, bytes, 0, struct request *rq, blk_status_t status,    \
	  unsigned int bytes)                                                                  \
	X(block_rq_issue, rq, 0, 0, 0, struct request *rq)                                     \
	X(contention_begin, lock, flags, 0, 0, void *lock, unsigned int flags)                 \
	X(contention_end, lock, error, 0, 0, void *lock, int error)                            \
	X(flock_lock_inode, inode, lock, result, 0, struct inode *inode,                       \
	  struct file_lock *lock, int result)                                                  \
	X(io_uring_complete, ring, request, cqe, 0, struct io_ring_ctx *ring, void *request,   \
	  struct io_uring_cqe *cqe)                                                            \
	X(posix_lock_inode, inode, lock, result, 0, struct inode *inode,                       \
	  struct file_lock *lock, int result)                                                  \
	X(sched_process_fork, parent, child, 0, 0, struct task_struct *parent,                 \
	  struct task_struct *child)                                                           \
	X(sched_process_free, task, 0, 0, 0, struct task_struct *task)                         \
	X(sched_switch, preempt, prev, next, state, bool preempt, struct task_struct *prev,    \
	  struct task_struct *next, unsigned int state)                                        \
	X(sched_waking, task, 0, 0, 0, struct task_struct *task)

#define WORD(argument) ((__force unsigned long)(argument))

#define DEFINE_THUNK(event, first, second, third, fourth, ...)                                 \
	static void on_##event(void *data, __VA_ARGS__)                                        \
	{                                                                                      \
		const struct tracepoint_target *target = data;                                 \
                                                                                               \
		target->handler(target->context, WORD(first), WORD(second), WORD(third),       \
				WORD(fourth));                                                 \
	}

TRACEPOINTS(DEFINE_THUNK)

#define RETURN_THUNK_IF_NAMED(event, ...)              \
	check_trace_callback_type_##event(on_##event); \
	if (!strcmp(name, #event))                     \
		return on_##event;

/* The function to register on the tracepoint of that name, or NULL. */
void *iotracer_tracepoint_thunk(const char *name)
{
	TRACEPOINTS(RETURN_THUNK_IF_NAMED)
	return NULL;
}

void iotracer_tracepoint_synchronize(void)
{
	tracepoint_synchronize_unregister();
}
