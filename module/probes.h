/* SPDX-License-Identifier: GPL-2.0-or-later */
/* What probes.c and redirect.c have in common. */

#ifndef IOTRACER_PROBES_H
#define IOTRACER_PROBES_H

#include <linux/types.h>

/* `stack` is an address on the stack that is not above the caller's frame, nor below the callee's. */
typedef bool (*begin_handler)(const void *context, void *regs, void *data, unsigned long first,
			      unsigned long second, unsigned long stack);
typedef void (*end_handler)(const void *context, long result, void *data);

/* A function that is hooked from beginning to end. */
struct call_target {
	unsigned long address;
	begin_handler begin;
	const void *context;
};

/* ftrace's call site can come after a landing pad, but no traceable function is shorter than this. */
static __always_inline bool is_call_site_of(unsigned long ip, unsigned long function)
{
	return ip - function < 16;
}

#endif
