// SPDX-License-Identifier: GPL-2.0-or-later
/*
 * The part of glue.c that binds ftrace's redirection, for read_iter and write_iter.
 *
 * An fprobe costs every call some 350 instructions before its handler can decline. Here a plain
 * ftrace callback asks a filter, and sends only the calls that pass to a wrapper, as a live patch
 * would. The wrapper calls the function's body between the same two handlers that an fprobe has.
 */

#include <linux/fs.h>
#include <linux/ftrace.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/workqueue.h>

#include "probes.h"

/* Only Rust calls these functions, so no header declares them. */
#pragma GCC diagnostic ignored "-Wmissing-prototypes"
#pragma GCC diagnostic ignored "-Wmissing-declarations"

#define MAX_DATA_WORDS 15
#define REAP_INTERVAL (HZ / 10)

typedef bool (*filter_handler)(const void *context, unsigned long first);
typedef ssize_t (*iter_function)(struct kiocb *kiocb, struct iov_iter *iter);

/* A redirected function. Only its address can tell a wrapper which, so each has its own. */
struct redirect {
	struct call_target target;
	iter_function wrapper;
	/* What follows ftrace's call site. */
	iter_function body;
	/* NULL in a free slot. */
	struct redirect_probe *probe;
};

struct redirect_probe {
	struct ftrace_ops ops;
	filter_handler filter;
	end_handler end;
	/* From when ftrace has accepted it, until the grace period after which the contexts may go. */
	bool is_active;
	/* The calls that have entered a wrapper on each CPU, less those that have left one there. */
	long __percpu *running;
	struct delayed_work reaper;
	/* The last is NULL. */
	struct redirect *redirects[];
};

/* Nothing sleeps before the body or after it, so a grace period of Tasks RCU waits for both parts. */
static noinline notrace ssize_t wrap(struct kiocb *kiocb, struct iov_iter *iter,
				     const struct redirect *redirect)
{
	struct redirect_probe *probe = redirect->probe;
	const void *context = redirect->target.context;
	unsigned long data[MAX_DATA_WORDS] __uninitialized;
	bool is_wanted;
	ssize_t result;

	this_cpu_inc(*probe->running);
	preempt_disable_notrace();
	is_wanted = redirect->target.begin(context, NULL, data, (unsigned long)kiocb,
					   (unsigned long)iter, (unsigned long)data);
	preempt_enable_notrace();

	result = redirect->body(kiocb, iter);

	preempt_disable_notrace();
	if (is_wanted && READ_ONCE(probe->is_active))
		probe->end(context, result, data);
	preempt_enable_notrace();
	/* The probe may be freed from here on. On x86 no earlier access passes a store. */
	this_cpu_dec(*probe->running);
	return result;
}

#define SLOTS(X)                                                                         \
	X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) \
	X(15) X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23)
#define COUNT_SLOT(index) +1

static DEFINE_MUTEX(redirects_lock);
static struct redirect redirects[SLOTS(COUNT_SLOT)];

#define DEFINE_WRAPPER(index)                                                                   \
	static notrace ssize_t iotracer_wrapper_##index(struct kiocb *kiocb,                    \
							struct iov_iter *iter)                  \
	{                                                                                       \
		return wrap(kiocb, iter, &redirects[index]);                                    \
	}
#define NAME_WRAPPER(index) iotracer_wrapper_##index,

SLOTS(DEFINE_WRAPPER)

static const iter_function wrappers[] = { SLOTS(NAME_WRAPPER) };

static void notrace on_redirect(unsigned long ip, unsigned long parent_ip, struct ftrace_ops *ops,
				struct ftrace_regs *regs)
{
	struct redirect_probe *probe = container_of(ops, struct redirect_probe, ops);
	struct redirect **next = probe->redirects, *redirect = *next;

	while (!is_call_site_of(ip, redirect->target.address)) {
		redirect = *++next;
		if (!redirect)
			return;
	}
	if (!probe->filter(redirect->target.context, ftrace_regs_get_argument(regs, 0)) ||
	    !READ_ONCE(probe->is_active))
		return;
	if (unlikely(!READ_ONCE(redirect->body)))
		WRITE_ONCE(redirect->body, (iter_function)(ip + MCOUNT_INSN_SIZE));
	ftrace_regs_set_instruction_pointer(regs, (unsigned long)redirect->wrapper);
}

/*
 * A function's body has neither a kCFI type nor a landing pad for an indirect call. With IBT it is not
 * only the wrapper that would fault: so would anybody's eBPF trampoline on the function, which calls
 * the body that way for as long as the function may be redirected.
 */
static bool can_redirect(void)
{
#if defined(CONFIG_X86_64) && defined(CONFIG_DYNAMIC_FTRACE_WITH_ARGS) && !defined(CONFIG_CFI)
	return !(IS_ENABLED(CONFIG_X86_KERNEL_IBT) && cpu_feature_enabled(X86_FEATURE_IBT));
#else
	return false;
#endif
}

/* Gives a target a slot, unless its function has one already or none is free. */
static struct redirect *claim_slot(struct redirect_probe *probe, const struct call_target *target)
{
	int free = -1;

	guard(mutex)(&redirects_lock);
	for (int index = 0; index < ARRAY_SIZE(redirects); index++) {
		if (!redirects[index].probe)
			free = index;
		else if (redirects[index].target.address == target->address)
			return NULL;
	}
	if (free < 0)
		return NULL;
	redirects[free] = (struct redirect){ *target, wrappers[free], NULL, probe };
	return &redirects[free];
}

static void release_slots(struct redirect_probe *probe)
{
	guard(mutex)(&redirects_lock);
	for (struct redirect **next = probe->redirects; *next; next++)
		(*next)->probe = NULL;
}

/* Frees a probe once no call is in its wrappers. The counters only fall by now. */
static void reap(struct work_struct *work)
{
	struct redirect_probe *probe = container_of(work, struct redirect_probe, reaper.work);
	long running = 0;
	int cpu;

	for_each_possible_cpu(cpu)
		running += READ_ONCE(*per_cpu_ptr(probe->running, cpu));
	if (running) {
		schedule_delayed_work(&probe->reaper, REAP_INTERVAL);
		return;
	}
	free_percpu(probe->running);
	kfree(probe);
	module_put(THIS_MODULE);
}

/* No call may be on its way to the probe's wrappers. One that sleeps in them keeps the module loaded. */
static void retire(struct redirect_probe *probe)
{
	ftrace_free_filter(&probe->ops);
	release_slots(probe);
	__module_get(THIS_MODULE);
	INIT_DELAYED_WORK(&probe->reaper, reap);
	reap(&probe->reaper.work);
}

/*
 * Fails with EBUSY if a live patch or another probe has one of the functions.
 *
 * Its functions never change, because only registering tells eBPF trampolines to heed a redirection.
 */
struct redirect_probe *iotracer_redirect_probe_new(const struct call_target *targets, size_t count,
						   size_t data_size, filter_handler filter,
						   end_handler end)
{
	struct redirect_probe *probe;
	int error = 0;

	if (!can_redirect() || !count || data_size > MAX_DATA_WORDS * sizeof(long))
		return ERR_PTR(-EOPNOTSUPP);
	probe = kzalloc(struct_size(probe, redirects, count + 1), GFP_KERNEL);
	if (!probe)
		return ERR_PTR(-ENOMEM);
	probe->running = alloc_percpu(long);
	if (!probe->running) {
		kfree(probe);
		return ERR_PTR(-ENOMEM);
	}
	probe->ops.func = on_redirect;
	probe->ops.flags = FTRACE_OPS_FL_PERMANENT | FTRACE_OPS_FL_IPMODIFY;
	probe->filter = filter;
	probe->end = end;

	for (size_t index = 0; index < count && !error; index++) {
		probe->redirects[index] = claim_slot(probe, &targets[index]);
		error = probe->redirects[index] ?
			ftrace_set_filter_ip(&probe->ops, targets[index].address, 0, 0) : -EBUSY;
	}
	if (!error) {
		error = register_ftrace_function(&probe->ops);
		WRITE_ONCE(probe->is_active, !error);
		if (!error)
			return probe;
		/* It has been on ftrace's list for a moment, where other hooks may have called it. */
		synchronize_rcu_tasks();
	}
	retire(probe);
	return ERR_PTR(error);
}

void iotracer_redirect_probe_free(struct redirect_probe *probe)
{
	WRITE_ONCE(probe->is_active, false);
	/* For an allocated ftrace_ops, this ends with a grace period of Tasks RCU. */
	unregister_ftrace_function(&probe->ops);
	retire(probe);
}

/* A wrapper and the reaper each run a few instructions of the module after they have let go of it. */
void iotracer_redirect_synchronize(void)
{
	if (can_redirect())
		synchronize_rcu_tasks();
}
