/*
 * dhcp INTERFACE COUNT
 * COUNT UEFI machines, from MAC 02:00:00:00:00:00 up, each take a lease at once. Every one must get the
 * address that it was offered, a boot file, and an address of its own.
 */
#include "load.h"
#include <poll.h>

enum { DISCOVER = 1, OFFER, REQUEST, ACK = 5 };
enum { XID = 4, FLAGS = 10, YIADDR = 16, CHADDR = 28, FILE_NAME = 108, COOKIE = 236, OPTIONS = 240 };

struct machine {
  int awaits;
  uint32_t address, server;
  double sent_at;
};

static struct machine *machines;
static int fd, count, running, retries;

static uint8_t *put(uint8_t *at, int code, int length, const void *value) {
  *at++ = code;
  *at++ = length;
  return mempcpy(at, value, length);
}

static const uint8_t *find(const uint8_t *packet, long length, int code) {
  for (long at = OPTIONS; at + 2 < length && packet[at] != 255; at += packet[at] ? 2 + packet[at + 1] : 1) {
    if (packet[at] == code) return packet + at + 2;
  }
  return 0;
}

static void ask(uint32_t index) {
  struct machine *machine = &machines[index];
  uint8_t packet[340] = {1, 1, 6, [FLAGS] = 0x80, [CHADDR] = 2, [CHADDR + 4] = index >> 8, index, [COOKIE] = 99, 130, 83, 99};
  uint8_t type = machine->awaits == OFFER ? DISCOVER : REQUEST;
  uint32_t xid = index + 1;
  memcpy(packet + XID, &xid, 4);
  uint8_t *at = put(packet + OPTIONS, 53, 1, &type);
  at = put(at, 55, 3, "\1\3\6");
  at = put(at, 60, 32, "PXEClient:Arch:00007:UNDI:003000");
  at = put(at, 93, 2, "\0\7");
  if (type == REQUEST) at = put(put(at, 50, 4, &machine->address), 54, 4, &machine->server);
  *at = 255;
  struct sockaddr_in everyone = address_of("255.255.255.255", 67);
  must(sendto(fd, packet, sizeof packet, 0, (void *)&everyone, sizeof everyone), "sendto");
  machine->sent_at = now();
}

static void take(const uint8_t *packet, long length) {
  uint32_t xid, address;
  memcpy(&xid, packet + XID, 4);
  memcpy(&address, packet + YIADDR, 4);
  const uint8_t *type = find(packet, length, 53), *server = find(packet, length, 54);
  if (xid < 1 || xid > (uint32_t)count || !type || !server) errx(1, "a reply is malformed");
  struct machine *machine = &machines[xid - 1];
  if (*type == OFFER && machine->awaits == OFFER) {
    machine->address = address;
    memcpy(&machine->server, server, 4);
    machine->awaits = ACK;
    ask(xid - 1);
  } else if (*type == ACK && machine->awaits == ACK) {
    if (address != machine->address || !packet[FILE_NAME]) errx(1, "machine %u has a wrong lease", xid - 1);
    machine->awaits = 0;
    running--;
  } else if (*type != OFFER && *type != ACK && machine->awaits == ACK) {
    /* dnsmasq may offer one address twice, and then refuses the second taker. */
    machine->awaits = OFFER;
    retries++;
    ask(xid - 1);
  }
}

int main(int argc, char **argv) {
  if (argc != 3) errx(1, "usage: dhcp INTERFACE COUNT");
  int on = 1, room = 16 << 20;
  struct sockaddr_in any = address_of("0.0.0.0", 68);
  count = running = atoi(argv[2]);
  machines = calloc(count, sizeof *machines);
  fd = must(socket(AF_INET, SOCK_DGRAM, 0), "socket");
  setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &on, sizeof on);
  if (setsockopt(fd, SOL_SOCKET, SO_RCVBUFFORCE, &room, sizeof room)) setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof room);
  must(setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, argv[1], strlen(argv[1])), argv[1]);
  must(bind(fd, (void *)&any, sizeof any), "bind");

  alarm(GIVE_UP_SECONDS);
  double start = now();
  for (int i = 0; i < count; i++) {
    machines[i].awaits = OFFER;
    ask(i);
  }
  while (running > 0) {
    uint8_t packet[1500];
    poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 10);
    for (long length; (length = recv(fd, packet, sizeof packet, MSG_DONTWAIT)) > 0;) take(packet, length);
    double time = now();
    for (int i = 0; i < count; i++) {
      if (!machines[i].awaits || time - machines[i].sent_at < RETRY_SECONDS) continue;
      retries++;
      ask(i);
    }
  }
  double seconds = now() - start;
  for (int i = 0; i < count; i++) {
    for (int j = 0; j < i; j++) {
      if (machines[i].address == machines[j].address) errx(1, "machines %d and %d share an address", j, i);
    }
  }
  printf("{\"seconds\": %f, \"clientCpuSeconds\": %f, \"retries\": %d}\n", seconds, cpu_seconds(), retries);
}
