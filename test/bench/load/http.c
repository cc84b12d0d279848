/*
 * http HOST PORT EXPECTED_FILE PATH...
 * Fetches every PATH at once, on a thread for each core, and compares each byte.
 */
#include "load.h"
#include <pthread.h>

struct client {
  int fd;
  /* Of the body, or -1 before the end of the head. */
  long received;
};

static struct sockaddr_in server;
static const char *expected;
static long size, threads, count;
static char **paths;

/* True once the whole body has come. */
static int receive(struct client *client) {
  static __thread char buffer[256 << 10];
  int in_head = client->received < 0;
  long length = must(recv(client->fd, buffer, in_head ? 1024 : sizeof buffer, in_head ? MSG_PEEK : 0), "recv");
  if (length == 0) errx(1, "a connection ended after %ld bytes", client->received);
  if (in_head) {
    char *end = memmem(buffer, length, "\r\n\r\n", 4);
    if (!end) return 0;
    if (memcmp(buffer, "HTTP/1.1 200", 12)) errx(1, "the server says: %.*s", (int)length, buffer);
    recv(client->fd, buffer, end + 4 - buffer, 0);
    return client->received = 0;
  }
  if (client->received + length > size || memcmp(buffer, expected + client->received, length)) {
    errx(1, "the bytes after %ld are wrong", client->received);
  }
  return (client->received += length) == size;
}

static void *fetch_share(void *first) {
  int epoll = epoll_create1(0), running = 0;
  for (long i = (long)first; i < count; i += threads, running++) {
    struct client *client = malloc(sizeof *client);
    *client = (struct client){must(socket(AF_INET, SOCK_STREAM, 0), "socket"), -1};
    must(connect(client->fd, (void *)&server, sizeof server), "connect");
    dprintf(client->fd, "GET /%s HTTP/1.1\r\nHost: bench\r\n\r\n", paths[i]);
    watch(epoll, client->fd, client);
  }
  while (running > 0) {
    struct epoll_event events[128];
    int ready = epoll_wait(epoll, events, 128, -1);
    for (int i = 0; i < ready; i++) {
      struct client *client = events[i].data.ptr;
      if (!receive(client)) continue;
      close(client->fd);
      running--;
    }
  }
  return 0;
}

int main(int argc, char **argv) {
  server = address_of(argv[1], atoi(argv[2]));
  expected = map_file(argv[3], &size);
  paths = argv + 4;
  count = argc - 4;
  threads = sysconf(_SC_NPROCESSORS_ONLN);
  pthread_t ids[threads];

  alarm(GIVE_UP_SECONDS);
  double start = now();
  for (long i = 0; i < threads; i++) pthread_create(&ids[i], 0, fetch_share, (void *)i);
  for (long i = 0; i < threads; i++) pthread_join(ids[i], 0);
  printf("{\"seconds\": %f, \"clientCpuSeconds\": %f}\n", now() - start, cpu_seconds());
}
