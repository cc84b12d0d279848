/* For LD_PRELOAD: each sync takes 100 ms longer, and adds a byte to the file that SYNC_COUNT names. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static int slowly(long call, int fd) {
  int count = open(getenv("SYNC_COUNT"), O_WRONLY | O_APPEND | O_CREAT, 0600);
  if (write(count, ".", 1) != 1) abort();
  close(count);
  usleep(100000);
  return syscall(call, fd);
}

int fsync(int fd) { return slowly(SYS_fsync, fd); }
int fdatasync(int fd) { return slowly(SYS_fdatasync, fd); }
int syncfs(int fd) { return slowly(SYS_syncfs, fd); }
