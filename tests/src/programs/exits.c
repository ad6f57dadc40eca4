/* Leaves functions in every way, and prints what the unwinder saw. Build it with -O2 -fexceptions. */
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PROBED __attribute__((noipa))

static jmp_buf back;
static int cleaned;

PROBED long inner(long n) { return n + 1; }
PROBED long unprobed(long n) { return n + 2; }
PROBED long to_inner(long n) { return inner(2 * n); }
PROBED long to_unprobed(long n) { return unprobed(2 * n); }
PROBED long to_library(int fd) { return lseek(fd, 0, SEEK_CUR); }
PROBED long jumps(long n) { longjmp(back, 1); }
PROBED long unwinds(long n) { pthread_exit(NULL); }
PROBED long ends(long n) { _exit(0); }

PROBED long recurses(long n)
{
	volatile long below = n ? recurses(n - 1) : 0;

	return below + 10;
}

PROBED long frames(void)
{
	void *addresses[32];

	return backtrace(addresses, 32);
}

/* Every function that this calls has the same stack pointer and return address. */
PROBED void dispatch(long (*function)(long))
{
	if (!setjmp(back))
		function(6);
}

static void clean(void *unused) { cleaned = 1; }

static void *unwind(void *unused)
{
	pthread_cleanup_push(clean, NULL);
	unwinds(0);
	pthread_cleanup_pop(0);
	return NULL;
}

int main(int count, char **words)
{
	int fd = open(words[1], O_WRONLY);
	pthread_t thread;

	to_inner(10);
	to_unprobed(20);
	recurses(2);
	for (int round = 0; round < 100; round++)
		to_library(fd);
	dispatch(jumps);
	dispatch(inner);
	dispatch(jumps);
	syscall(SYS_write, fd, "x", 1);
	pthread_create(&thread, NULL, unwind, NULL);
	pthread_join(thread, NULL);
	printf("%ld frames, cleaned %d\n", frames(), cleaned);
	fflush(stdout);
	ends(0);
}
