/*
 * tftp HOST EXPECTED_FILE BLKSIZE WINDOW LOSS_PERCENT SEED NAME...
 * Fetches every NAME at once and compares each block. It drops its share of the datagrams both ways itself.
 */
#include "load.h"

#define BATCH 16

struct client {
  int fd, connected, done;
  const char *name;
  long block_bytes, window, have, unacknowledged;
  double heard_at;
};

static struct sockaddr_in server;
static const char *expected;
static long size, asked_block_bytes, asked_window, running;
static double loss;

static int lost(void) { return loss > 0 && drand48() < loss; }

static void request(struct client *client) {
  char packet[1024];
  int length = sprintf(packet, "%c%c%s%coctet%cblksize%c%ld", 0, 1, client->name, 0, 0, 0, asked_block_bytes) + 1;
  if (asked_window > 1) length += sprintf(packet + length, "windowsize%c%ld", 0, asked_window) + 1;
  if (!lost()) sendto(client->fd, packet, length, 0, (void *)&server, sizeof server);
}

static void acknowledge(struct client *client) {
  uint16_t packet[] = {htons(4), htons(client->have)};
  client->unacknowledged = 0;
  /* The last one always goes, or the server would carry this transfer into the next round. */
  if (client->done || !lost()) send(client->fd, packet, sizeof packet, 0);
}

static void take_options(struct client *client, const char *option, const char *end) {
  while (option < end) {
    const char *value = option + strlen(option) + 1;
    if (!strcasecmp(option, "blksize")) client->block_bytes = atol(value);
    if (!strcasecmp(option, "windowsize")) client->window = atol(value);
    option = value + strlen(value) + 1;
  }
  if (client->have == 0) acknowledge(client);
}

static void take_block(struct client *client, uint16_t block, const char *data, long length) {
  /* As UEFI firmware does, it answers every block that is out of order. */
  if (block != (uint16_t)(client->have + 1)) return acknowledge(client);
  long offset = client->have++ * client->block_bytes;
  long due = size - offset < client->block_bytes ? size - offset : client->block_bytes;
  if (length != due || memcmp(data, expected + offset, length)) errx(1, "block %ld is wrong", client->have);
  client->done = length < client->block_bytes;
  if (client->done || ++client->unacknowledged == client->window) acknowledge(client);
  running -= client->done;
}

static void receive(struct client *client, double time) {
  static char packets[BATCH][2048];
  static struct sockaddr_in senders[BATCH];
  static struct iovec vectors[BATCH];
  static struct mmsghdr messages[BATCH];
  for (int i = 0; i < client->window; i++) {
    vectors[i] = (struct iovec){packets[i], sizeof packets[i] - 2};
    messages[i].msg_hdr = (struct msghdr){
        .msg_name = &senders[i], .msg_namelen = sizeof senders[i], .msg_iov = &vectors[i], .msg_iovlen = 1};
  }
  int count = recvmmsg(client->fd, messages, client->window, MSG_DONTWAIT, 0);
  for (int i = 0; i < count && !client->done; i++) {
    char *packet = packets[i];
    long length = messages[i].msg_len;
    if (lost()) continue;
    if (!client->connected++) must(connect(client->fd, (void *)&senders[i], sizeof senders[i]), "connect");
    client->heard_at = time;
    if (packet[1] == 3) take_block(client, ntohs(((uint16_t *)packet)[1]), packet + 4, length - 4);
    else if (packet[1] == 6) take_options(client, packet + 2, packet + length);
    else errx(1, "the server says: %.*s", (int)length - 4, packet + 4);
  }
}

int main(int argc, char **argv) {
  server = address_of(argv[1], 69);
  expected = map_file(argv[2], &size);
  asked_block_bytes = atol(argv[3]);
  asked_window = atol(argv[4]);
  if (asked_window > BATCH) errx(1, "the window is above %d", BATCH);
  loss = atof(argv[5]) / 100;
  srand48(atol(argv[6]));
  int count = running = argc - 7, epoll = epoll_create1(0);
  struct client *clients = calloc(count, sizeof *clients);

  alarm(GIVE_UP_SECONDS);
  double start = now(), swept_at = start;
  for (int i = 0; i < count; i++) {
    int fd = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
    clients[i] = (struct client){
        .fd = fd, .name = argv[7 + i], .block_bytes = 512, .window = 1, .heard_at = start};
    watch(epoll, fd, &clients[i]);
    request(&clients[i]);
  }
  while (running > 0) {
    struct epoll_event events[128];
    int ready = epoll_wait(epoll, events, 128, 10);
    double time = now();
    for (int i = 0; i < ready; i++) receive(events[i].data.ptr, time);
    if (time - swept_at < 0.01) continue;
    swept_at = time;
    for (struct client *client = clients; client < clients + count; client++) {
      if (client->done || time - client->heard_at < RETRY_SECONDS) continue;
      client->heard_at = time;
      (client->connected ? acknowledge : request)(client);
    }
  }
  printf("{\"seconds\": %f, \"clientCpuSeconds\": %f}\n", now() - start, cpu_seconds());
}
