/** The agent's end of the unit that the installer leaves on a node: see site/installer/restart-unit.ts. */
import { timingSafeEqual } from 'node:crypto';
import type { Machine } from '../../api/pxe.ts';
import type { Mac } from '../../lib/mac.ts';
import { sleep } from '../../lib/wait.ts';
import { recordOf, recordOnBox } from '../../site/machines/records.ts';
import { deriveKeys } from '../../site/machines/tickets.ts';
import { POLL_SECONDS, signFor } from '../../site/installer/restart-unit.ts';
import type { Site } from '../../site/site.ts';
import type { Driver } from './driver.ts';

export const UNIT_SILENT = 'its restart unit has not asked the agent lately';

export interface NodeUnits {
  /** Answers a node's question. Undefined unless it is signed with the key of that box's install. */
  answer: (mac: Mac, file: string) => string | undefined;
  isListening(machine: Machine): boolean;
  /** Undefined if the machine's install can have no unit. */
  driverOf(machine: Machine, usesInstaller: boolean): Driver | undefined;
}

const QUESTION = /^restart\/([0-9a-f-]{36})\/([0-9a-f-]{36})\/([0-9a-f]{64})$/;
const SILENCE_MS = 2.5 * POLL_SECONDS * 1000;
const RECHECK_MS = 200;

export function createNodeUnits({ store, clock }: Pick<Site, 'store' | 'clock'>): NodeUnits {
  const startedMs = clock.monotonic();
  /** Both by the seed of the install. A request is for one boot, so the node's next boot does not restart again. */
  const heard = new Map<string, { boot: string; atMs: number }>();
  const requests = new Map<string, { boot?: string; untilMs: number; answered?: boolean }>();
  const seedOf = (machine: Machine): string | undefined =>
    recordOnBox(store.installs, machine.macs) && recordOf(store.installs, machine)?.seed;

  function isListening(machine: Machine): boolean {
    const last = heard.get(seedOf(machine) ?? '');
    return last !== undefined && clock.monotonic() - last.atMs < SILENCE_MS;
  }

  async function until(isDone: () => boolean, signal: AbortSignal): Promise<void> {
    while (!isDone()) {
      await sleep(RECHECK_MS, signal);
      signal.throwIfAborted();
    }
  }

  return {
    isListening,
    answer(mac, file) {
      const [, boot, nonce = '', proof = ''] = QUESTION.exec(file) ?? [];
      const seed = recordOnBox(store.installs, [mac])?.seed;
      if (!boot || !seed) return undefined;
      const { token } = deriveKeys(store.facts.get('siteKey') ?? '', seed);
      if (!timingSafeEqual(Buffer.from(proof), Buffer.from(signFor(token, 'ask', boot, nonce))))
        return undefined;

      heard.set(seed, { boot, atMs: clock.monotonic() });
      const request = requests.get(seed);
      if (!request || clock.monotonic() > request.untilMs || (request.boot ??= boot) !== boot) return '';
      request.answered = true;
      return signFor(token, 'restart', boot, nonce);
    },
    driverOf(machine, usesInstaller) {
      const seed = seedOf(machine);
      if (!seed || !(usesInstaller || heard.has(seed))) return undefined;
      return {
        async status(signal) {
          // An agent that has just started has heard from no node yet.
          await until(() => isListening(machine) || clock.monotonic() - startedMs > SILENCE_MS, signal);
          return isListening(machine) ? 'on' : 'unknown';
        },
        async cycle(signal) {
          // It stands for a while after its first answer, which may be lost.
          const boot = isListening(machine) ? heard.get(seed)?.boot : undefined;
          requests.set(seed, { boot, untilMs: clock.monotonic() + 2 * SILENCE_MS });
          await until(() => requests.get(seed)?.answered === true, signal);
        },
      };
    },
  };
}
