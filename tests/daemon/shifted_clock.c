/* An LD_PRELOAD library that offsets CLOCK_REALTIME by the modification time, in seconds, of the file $CLOCK_SHIFT. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timex.h>
#include <time.h>
#include <unistd.h>

static __thread time_t last_shift;

int clock_gettime(clockid_t clock, struct timespec *now) {
    struct stat shift;
    int result = syscall(SYS_clock_gettime, clock, now);
    if (clock == CLOCK_REALTIME && stat(getenv("CLOCK_SHIFT"), &shift) == 0)
        now->tv_sec += last_shift = shift.st_mtime;
    return result;
}

/* Reports a synchronized clock, whatever the host's state. */
int adjtimex(struct timex *timex) { return TIME_OK; }

/* Some Python builds pass a CLOCK_REALTIME deadline. The kernel's clock is not shifted, so subtract the offset. */
int sem_timedwait(sem_t *semaphore, const struct timespec *deadline) {
    int (*wait)(sem_t *, const struct timespec *) = dlsym(RTLD_NEXT, "sem_timedwait");
    return wait(semaphore, &(struct timespec){deadline->tv_sec - last_shift, deadline->tv_nsec});
}
