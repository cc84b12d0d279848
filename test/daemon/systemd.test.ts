/** A socket stands in for systemd's NOTIFY_SOCKET. test/e2e/package tests with systemd itself. */
import { randomUUID } from 'node:crypto';
import { afterAll, expect, test, vi } from 'vitest';
import { pinned } from '../../agent/lib/linux/datagrams.ts';
import { libc } from '../../agent/lib/linux/sockets.ts';
import { feedWatchdog } from '../../agent/daemon/systemd.ts';
import { openDatabase } from '../../agent/site/store/database.ts';
import { tempDir } from '../lab/cleanup.ts';
import { storeFiles } from '../site/store/files.ts';

const [AF_UNIX, SOCK_DGRAM, SOCK_NONBLOCK] = [1, 2, 0o4000];

afterAll(() => void vi.useRealTimers().unstubAllEnvs());

function listen() {
  const name = randomUUID();
  const fd = libc.socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK, 0);
  const address = Buffer.concat([Buffer.of(AF_UNIX, 0, 0), Buffer.from(name)]);
  expect(libc.bind(fd, address, address.length)).toBe(0);
  vi.stubEnv('NOTIFY_SOCKET', `@${name}`);
  const { bytes, address: inbox } = pinned(64);
  return () => bytes.toString('utf8', 0, Math.max(0, libc.recvAt(fd, inbox, bytes.length, 0)));
}

test('the watchdog is fed without a write, and not while the store is stuck', () => {
  const stateDir = tempDir('store');
  const [db, log, heard] = [openDatabase(stateDir), { error: vi.fn() }, listen()];
  const before = storeFiles(stateDir);
  vi.useFakeTimers().stubEnv('WATCHDOG_USEC', '30000000');
  const stop = feedWatchdog(() => ({ db, log }));
  const nextSign = () => vi.advanceTimersByTime(7500) && heard();

  expect([nextSign(), nextSign()]).toEqual(['WATCHDOG=1', 'WATCHDOG=1']);
  expect(storeFiles(stateDir)).toEqual(before);
  db.exec('BEGIN');
  expect(nextSign()).toBe('');
  expect(log.error).toHaveBeenCalledOnce();
  db.exec('COMMIT');
  expect(nextSign()).toBe('WATCHDOG=1');
  stop();
});
