/* Appends small records to the file argv[1], from known lines, in two threads and in a child. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define KEEP __attribute__((noinline, noclone))

static int fd;
static volatile int total;

static inline __attribute__((always_inline)) void put(const char *text)
{
	total += write(fd, text, 8); /* the line */
}

KEEP static void append(int depth)
{
	/* A frame whose size is not constant, with bytes that must not reach the trace. */
	char secret[64 + depth];

	snprintf(secret, sizeof(secret), "hunter%d-on-the-stack", 2);
	if (depth > 0)
		append(depth - 1);
	else
		put("a record");
	total += strlen(secret);
}

KEEP static void *commit(void *count)
{
	for (long index = 0; index < (long)count; index++)
		append(index % 3);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t thread;

	fd = open(argv[argc - 1], O_WRONLY | O_CREAT | O_APPEND, 0644);
	commit((void *)300);
	pthread_create(&thread, NULL, commit, (void *)10);
	pthread_join(thread, NULL);
	if (fork() == 0)
		commit((void *)10);
	wait(NULL);
	return fdatasync(fd);
}
