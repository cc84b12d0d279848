/** What a person asks of a node service directly, and the questions of the unit that release 0.1.0 left on its nodes. */
import type { PowerState } from '../../api/power.ts';
import type { Mac } from '../../lib/mac.ts';
import { sleep } from '../../lib/wait.ts';
import { isServiceListening, mayYetReport, SILENCE_MS } from '../boxes/health.ts';
import { boxesWith, boxOf, type Identity } from '../boxes/identity.ts';
import { signFor } from '../installer/restart-unit.ts';
import type { Box } from '../store/ledger.ts';
import type { Core } from './core.ts';
import { isRestartDue, standingOrder } from './orders.ts';
import { deriveKeys, sameToken } from './tickets.ts';

interface ServiceDriver {
  status(signal: AbortSignal): Promise<PowerState>;
  cycle(signal: AbortSignal): Promise<void>;
}

export interface NodeServices {
  /** Undefined unless the question is signed with the key of that box's install. */
  answerOldUnit: (mac: Mac, file: string) => string | undefined;
  /** Whether a power driver's call is for this boot. */
  takeCall(box: Box, boot: string): boolean;
  /** Resolves with the end of the node's journal, when it has next reported. */
  journalOf(machine: Identity, lines: number, signal: AbortSignal): Promise<string>;
  /** By box: the journals that are waited for. */
  journals: Map<string, { lines: number; text?: string }>;
  isListening(machine: Identity): boolean;
  /** The service as a power driver. Undefined if the machine's install can have none. */
  driverOf(machine: Identity, usesInstaller: boolean): ServiceDriver | undefined;
}

/** A power driver's wish to restart a box. It is for one boot, so the node's next boot does not restart again. */
interface Call {
  boot?: string;
  untilMs: number;
  /** An operation has made it, and not a person, so it stands only for as long as that operation's order. */
  isOrder: boolean;
  answered?: boolean;
}

const QUESTION = /^restart\/([0-9a-f-]{36})\/([0-9a-f-]{36})\/([0-9a-f]{64})$/;
const RECHECK_MS = 200;

async function until(isDone: () => boolean, signal: AbortSignal): Promise<void> {
  while (!isDone()) {
    await sleep(RECHECK_MS, signal);
    signal.throwIfAborted();
  }
}

export function createNodeServices(core: Core, siteKey: string): NodeServices {
  const { view } = core;
  /** By box. */
  const calls = new Map<string, Call>();

  const journals: NodeServices['journals'] = new Map();

  function takeCall(box: Box, boot: string): boolean {
    const call = calls.get(box.id);
    if (!call || view.runningMs > call.untilMs || (call.boot ??= boot) !== boot) return false;
    if (call.isOrder && !standingOrder(view, box)) return false;
    return (call.answered = true);
  }

  function isListening(machine: Identity): boolean {
    const box = boxOf(view.ledger, machine);
    return box !== undefined && isServiceListening(view, box);
  }

  return {
    isListening,
    takeCall,
    journals,
    async journalOf(machine, lines, signal) {
      const box = boxOf(view.ledger, machine);
      if (!box || !isServiceListening(view, box))
        throw new Error(`the node service of ${machine.name} does not report`);
      const wanted: { lines: number; text?: string } = journals.get(box.id) ?? { lines };
      journals.set(box.id, wanted);
      const limit = AbortSignal.any([signal, AbortSignal.timeout(2 * SILENCE_MS)]);
      await until(() => wanted.text !== undefined, limit).catch(() => undefined);
      journals.delete(box.id);
      if (wanted.text === undefined)
        throw new Error(`${machine.name} has sent no journal: a node that release 0.1.0 installed cannot`);
      return wanted.text;
    },
    answerOldUnit(mac, file) {
      const [, boot, nonce = '', proof = ''] = QUESTION.exec(file) ?? [];
      const [box] = boxesWith(view.ledger, [mac]);
      if (!boot || !box?.system?.seed) return undefined;
      const { token } = deriveKeys(siteKey, box.system.seed);
      if (!sameToken(signFor(token, 'ask', boot, nonce), proof)) return undefined;

      core.notice(box.id, { service: { boot, atMs: view.runningMs } });
      if (box.system.boot !== boot && view.canRecord) core.dispatch(box.id, { is: 'service reported', boot });
      const restarts = takeCall(box, boot) || isRestartDue(view, box, boot);
      return restarts ? signFor(token, 'restart', boot, nonce) : '';
    },
    driverOf(machine, usesInstaller) {
      const box = boxOf(view.ledger, machine);
      if (!box?.system || !(box.system.service ?? (usesInstaller && (box.system.seed ?? box.system.layout))))
        return undefined;
      return {
        async status(signal) {
          await until(() => isListening(machine) || !mayYetReport(view), signal);
          return isListening(machine) ? 'on' : 'unknown';
        },
        async cycle(signal) {
          // It stands for a while after its first answer, which may be lost.
          const boot = isListening(machine) ? view.signsOf(box).service?.boot : undefined;
          const isOrder = standingOrder(view, box) !== undefined;
          calls.set(box.id, { boot, isOrder, untilMs: view.runningMs + 2 * SILENCE_MS });
          await until(() => calls.get(box.id)?.answered === true, signal);
        },
      };
    },
  };
}
