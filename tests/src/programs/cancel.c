/* Cancels a thread that sleeps in read(), and says whether its cleanup handler ran. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static int ends[2], cleaned;
static _Atomic pid_t sleeper;

static void clean(void *unused) { cleaned = 1; }

static void *sleep_in_read(void *unused)
{
	char byte;

	pthread_cleanup_push(clean, NULL);
	sleeper = gettid();
	read(ends[0], &byte, 1);
	pthread_cleanup_pop(0);
	return NULL;
}

static int is_in_read(void)
{
	char path[64], line[16] = "";
	FILE *file;

	sprintf(path, "/proc/self/task/%d/syscall", sleeper);
	if (!(file = fopen(path, "r")))
		return 0;
	fgets(line, sizeof(line), file);
	fclose(file);
	return !strncmp(line, "0 ", 2);
}

int main(void)
{
	pthread_t thread;

	pipe(ends);
	pthread_create(&thread, NULL, sleep_in_read, NULL);
	while (!is_in_read())
		usleep(1000);
	pthread_cancel(thread);
	pthread_join(thread, NULL);
	puts(cleaned ? "cleaned" : "skipped");
}
