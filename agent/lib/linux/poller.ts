import { closeSync } from 'node:fs';
import { libc, systemError, whileReadable } from './sockets.ts';

/** Watches descriptors that Node does not read or write itself, at one wake-up for a batch of them. */
export interface Poller {
  /** Calls back for as long as the descriptor is ready or has failed. Stop before closing it. */
  watch(fd: number, until: 'readable' | 'writable', callback: () => void): () => void;
  /** For a callback: the task runs once the rest of its batch has been called. */
  afterBatch(task: () => void): void;
  /** Leaves the next turn of the event loop to others, unless the last one was long ago. */
  giveWay(): void;
  close(): void;
}

const EPOLL_CLOEXEC = 0o2000000;
const EPOLL_CTL_ADD = 1;
const EPOLL_CTL_DEL = 2;
const EVENTS = { readable: 1, writable: 4 };

/** A `struct epoll_event` in 32-bit words, the last two being ours. It is packed on amd64 only. */
const EVENT_WORDS = process.arch === 'x64' ? 3 : 4;
const ID_WORD = EVENT_WORDS - 2;

/** No new batch begins after this long in one turn of the event loop, so DHCP never waits long. */
const TURN_MS = 2;
const LONGEST_PAUSE_MS = 50;

/** Serves the ready descriptors in rotation, `batch` at a time. */
export function createPoller(batch: number): Poller {
  const epoll = libc.epollCreate(EPOLL_CLOEXEC);
  if (epoll < 0) throw systemError('epoll_create1');
  const callbacks = new Map<number, () => void>();
  const events = new Uint32Array(batch * EVENT_WORDS);
  const tasks: (() => void)[] = [];
  let givingWay = false;
  let servedAtMs = 0;

  const stop = whileReadable(epoll, () => {
    const nowMs = performance.now();
    const skip = givingWay && nowMs - servedAtMs < LONGEST_PAUSE_MS;
    givingWay = false;
    if (skip) return;
    servedAtMs = nowMs;
    let ready: number;
    do {
      ready = libc.epollWait(epoll, events, batch, 0);
      for (let index = 0; index < ready; index++) {
        callbacks.get(events[index * EVENT_WORDS + ID_WORD] ?? -1)?.();
      }
      for (const task of tasks.splice(0)) task();
    } while (ready > 0 && performance.now() < nowMs + TURN_MS);
  });

  return {
    watch(fd, until, callback) {
      const event = new Uint32Array(EVENT_WORDS);
      event[0] = EVENTS[until];
      event[ID_WORD] = fd;
      if (libc.epollControl(epoll, EPOLL_CTL_ADD, fd, event) < 0) throw systemError('epoll_ctl');
      callbacks.set(fd, callback);
      return () => {
        if (callbacks.get(fd) !== callback) return;
        callbacks.delete(fd);
        libc.epollControl(epoll, EPOLL_CTL_DEL, fd, event);
      };
    },
    afterBatch: (task) => void tasks.push(task),
    giveWay: () => void (givingWay = true),
    close() {
      stop();
      callbacks.clear();
      closeSync(epoll);
    },
  };
}
