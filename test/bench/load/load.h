/* What the load clients share. Each prints one line of JSON, or says what was wrong and exits with 1. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define GIVE_UP_SECONDS 180
/* Firmware waits longer than this before it sends again, so no peer is put at a disadvantage. */
#define RETRY_SECONDS 1.0

static inline long must(long result, const char *what) {
  if (result < 0) err(1, "%s", what);
  return result;
}

static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static inline double cpu_seconds(void) {
  struct timespec time;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return time.tv_sec + time.tv_nsec / 1e9;
}

static inline struct sockaddr_in address_of(const char *host, int port) {
  return (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {inet_addr(host)}};
}

static inline const char *map_file(const char *path, long *size) {
  struct stat status;
  int fd = must(open(path, O_RDONLY), path);
  fstat(fd, &status);
  *size = status.st_size;
  return (const char *)must((long)mmap(0, *size, PROT_READ, MAP_PRIVATE | MAP_POPULATE, fd, 0), "mmap");
}

static inline void watch(int epoll, int fd, void *owner) {
  struct epoll_event event = {.events = EPOLLIN, .data.ptr = owner};
  must(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), "epoll_ctl");
}
