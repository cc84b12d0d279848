/** The calls that Node lacks, nearly all for sockets. This is the only file that uses koffi. */
import { createSocket, type Socket } from 'node:dgram';
import { once } from 'node:events';
import { closeSync } from 'node:fs';
import type { Server } from 'node:net';
import { getSystemErrorName } from 'node:util';
import koffi from 'koffi';
import { codeOf } from '../errors.ts';
import type { Ipv4 } from '../ipv4.ts';

export interface Binding {
  interface: string;
  port: number;
  /** Default: any, which a socket needs to hear broadcasts. */
  address?: Ipv4;
  /** Lets a UDP socket listen beside another program's, if that allows it too. */
  shared?: boolean;
}

// Linux's values, which amd64 and arm64 share.
const AF_UNIX = 1;
const AF_INET = 2;
const SOCK_STREAM = 1;
const SOCK_DGRAM = 2;
const SOCK_NONBLOCK = 0o4000;
const SOCK_CLOEXEC = 0o2000000;
const SOL_SOCKET = 1;
const SO_REUSEADDR = 2;
const SO_BROADCAST = 6;
const SO_RCVBUF = 8;
const SO_BINDTODEVICE = 25;
const SO_RCVBUFFORCE = 33;
const RLIMIT_NOFILE = 7;

/** Room for a request from each of a few thousand machines that power on together. */
const RECEIVE_BUFFER_BYTES = 4 << 20;
const LISTEN_BACKLOG = 4096;

type Call = (...values: (number | Uint8Array | Uint32Array | BigInt64Array)[]) => number;

const library = koffi.load(null);
const declare = (prototype: string): Call => library.func(prototype) as Call;

/** Each returns -1 when it fails, and `lastError` then says why. */
export const libc = {
  socket: declare('int socket(int, int, int)'),
  setsockopt: declare('int setsockopt(int, int, int, const void *, uint32_t)'),
  bind: declare('int bind(int, const void *, uint32_t)'),
  connect: declare('int connect(int, const void *, uint32_t)'),
  send: declare('long send(int, const void *, size_t, int)'),
  // These take an address as a number, which costs less than a Buffer does at each of a million calls.
  sendAt: declare('int send(int, uintptr_t, size_t, int)'),
  recvAt: declare('int recv(int, uintptr_t, size_t, int)'),
  recvmsg: declare('long recvmsg(int, void *, int)'),
  sendfile: declare('long sendfile(int, int, void *, size_t)'),
  epollCreate: declare('int epoll_create1(int)'),
  epollControl: declare('int epoll_ctl(int, int, int, const void *)'),
  epollWait: declare('int epoll_wait(int, void *, int, int)'),
  getrlimit: declare('int getrlimit(int, void *)'),
};

const ADVICE: Record<string, string> = {
  EPERM: 'before Linux 5.7, binding to an interface needs CAP_NET_RAW',
  EADDRINUSE: 'another program has the port; stop it, or take this interface out of its config',
  EACCES: 'a port below 1024 needs root or CAP_NET_BIND_SERVICE',
  ENODEV: 'there is no such interface',
  EADDRNOTAVAIL: 'this host does not have the address',
  EMFILE: 'the process is out of file descriptors',
};

/** A UDP socket that hears, and sends on, one interface only. It may broadcast. */
export async function bindUdp(binding: Binding): Promise<Socket> {
  const fd = openBound('UDP', binding);
  setOption(fd, SOL_SOCKET, SO_BROADCAST, 1);
  growReceiveBuffer(fd);
  const udp = createSocket('udp4');
  const listening = once(udp, 'listening');
  udp.bind({ fd, exclusive: true });
  await listening;
  // libuv turns this on, which would let a second server share the port unnoticed.
  if (!binding.shared) setOption(fd, SOL_SOCKET, SO_REUSEADDR, 0);
  return udp;
}

/** Makes the server accept connections from one interface only. */
export async function listenTcp(server: Server, binding: Binding): Promise<void> {
  const listening = once(server.listen({ fd: openBound('TCP', binding) }, LISTEN_BACKLOG), 'listening');
  await listening.catch((error: unknown) => Promise.reject(bindError('TCP', binding, codeOf(error))));
}

export function openBound(protocol: 'UDP' | 'TCP', binding: Binding): number {
  const type = protocol === 'UDP' ? SOCK_DGRAM : SOCK_STREAM;
  const fd = libc.socket(AF_INET, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) throw bindError(protocol, binding, lastError());
  // A restart must not wait for the last run's connections to leave TIME_WAIT.
  if (protocol === 'TCP' || binding.shared) setOption(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  const name = Buffer.from(`${binding.interface}\0`);
  const address = socketAddress(binding.address, binding.port);
  if (
    libc.setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, name, name.length) ||
    libc.bind(fd, address, address.length)
  ) {
    const code = lastError();
    closeSync(fd);
    throw bindError(protocol, binding, code);
  }
  return fd;
}

/** One datagram to a Unix socket. A name that starts with `@` is an abstract one. */
export function sendUnixDatagram(name: string, text: string): void {
  const fd = libc.socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (fd < 0) throw systemError('socket');
  const address = Buffer.concat([Buffer.of(AF_UNIX, 0), Buffer.from(name.replace(/^@/, '\0'))]);
  const bytes = Buffer.from(text);
  try {
    if (libc.connect(fd, address, address.length) || libc.send(fd, bytes, bytes.length, 0) < 0)
      throw systemError(`send to ${name}`);
  } finally {
    closeSync(fd);
  }
}

/** How many file descriptors the process may have open. */
export function descriptorLimit(): number {
  const limits = new BigInt64Array(2);
  libc.getrlimit(RLIMIT_NOFILE, limits);
  return Number(limits[0]);
}

export function setOption(fd: number, level: number, name: number, value: number): boolean {
  return libc.setsockopt(fd, level, name, new Uint8Array(Int32Array.of(value).buffer), 4) === 0;
}

export function growReceiveBuffer(fd: number): void {
  // Forcing needs CAP_NET_ADMIN. Without it, net.core.rmem_max caps the size.
  if (setOption(fd, SOL_SOCKET, SO_RCVBUFFORCE, RECEIVE_BUFFER_BYTES)) return;
  setOption(fd, SOL_SOCKET, SO_RCVBUF, RECEIVE_BUFFER_BYTES);
}

/** Calls back on each turn of the event loop while the descriptor is readable. Returns how to stop. */
export function whileReadable(fd: number, callback: () => void): () => void {
  let turn: NodeJS.Immediate | undefined;
  // koffi calls from outside Node's callback scope, where promises would not run and errors be lost.
  const poll = koffi.node.poll(fd, { readable: true }, () => (turn = setImmediate(callback)));
  return () => {
    clearImmediate(turn);
    poll.close();
  };
}

/** For a C struct that points into the buffer, which must outlive it. */
export function pointerTo(buffer: Buffer): bigint {
  return koffi.address(buffer);
}

/** A `struct sockaddr_in`. */
export function socketAddress(address: Ipv4 | undefined, port: number): Buffer {
  const bytes = Buffer.alloc(16);
  bytes.writeUInt16LE(AF_INET, 0);
  bytes.writeUInt16BE(port, 2);
  if (address) bytes.set(address.split('.').map(Number), 4);
  return bytes;
}

export function lastError(): string {
  return getSystemErrorName(-koffi.errno());
}

/** Makes all that was written to a file's file system durable, off the event loop. Gives whether it could. */
export function syncFileSystem(fd: number): Promise<boolean> {
  return new Promise((resolve) => {
    library
      .func('int syncfs(int)')
      .async(fd, (error: unknown, result: number) => resolve(!error && result === 0));
  });
}

/** The error of the call that has just failed, with a `code` as Node's own have. */
export function systemError(call: string, code = lastError()): Error {
  return Object.assign(new Error(`${call}: ${code}`), { code });
}

function bindError(protocol: string, binding: Binding, code = 'EINVAL'): Error {
  const cause = ADVICE[code] ? `${ADVICE[code]} (${code})` : code;
  const message = `cannot listen on ${protocol} port ${binding.port} of ${binding.interface}: ${cause}`;
  return Object.assign(new Error(message), { code });
}
