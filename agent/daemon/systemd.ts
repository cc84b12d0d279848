/** What the agent tells systemd, as sd_notify(3) describes it. Without systemd, it does nothing. */
import { messageOf } from '../lib/errors.ts';
import type { Log } from '../lib/log.ts';
import { sendUnixDatagram } from '../lib/linux/sockets.ts';
import type { Database } from '../site/store/database.ts';
import { checkStoreAnswers } from '../site/store/integrity.ts';

/** So that one late or lost keep-alive is not fatal. */
const SIGNS_PER_TIMEOUT = 4;

export function notify(state: 'READY' | 'RELOADING' | 'STOPPING' | 'WATCHDOG', log: Log): void {
  const socket = process.env.NOTIFY_SOCKET;
  try {
    if (socket) sendUnixDatagram(socket, `${state}=1`);
  } catch (error) {
    log.warn({ state, error: messageOf(error) }, 'cannot notify systemd');
  }
}

/** Sends keep-alives for as long as the event loop runs and the store answers. Returns how to stop. */
export function feedWatchdog(current: () => { db?: Database; log: Log }): () => void {
  const { WATCHDOG_USEC, WATCHDOG_PID = process.pid } = process.env;
  const timeoutMs = Number(WATCHDOG_USEC) / 1000;
  if (!(timeoutMs > 0) || Number(WATCHDOG_PID) !== process.pid) return () => undefined;

  const timer = setInterval(() => {
    const { db, log } = current();
    // Closed for a moment by a reload.
    if (db?.open === false) return;
    try {
      // A standby has none open.
      if (db) checkStoreAnswers(db);
      notify('WATCHDOG', log);
    } catch (error) {
      log.error(
        { error: messageOf(error) },
        'the store does not answer; if that lasts, systemd restarts the agent',
      );
    }
  }, timeoutMs / SIGNS_PER_TIMEOUT);
  return () => clearInterval(timer);
}
