/** Carries out the effects of the steps, with the power drivers and the cluster, and answers each with an event. */
import type { NodeControl } from '../api/cluster.ts';
import { schemeOf } from '../api/power.ts';
import { messageOf } from '../lib/errors.ts';
import { isPowerError, PowerError } from '../power/drivers/driver.ts';
import { SERVICE_SILENT, type Switches } from '../power/switches.ts';
import { liveNodeOf } from '../site/boxes/health.ts';
import { seatOfBox } from '../site/boxes/identity.ts';
import type { Seat } from '../site/boxes/view.ts';
import { commitEdits } from '../site/edits/edits.ts';
import { factsOf } from '../site/edits/facts.ts';
import { unlist } from '../site/edits/retire.ts';
import { isOwnHost } from '../site/leadership.ts';
import { K3S_AWAY } from '../site/operations/gate.ts';
import { MAY_BE_IN_USE } from '../site/operations/due.ts';
import type { Effect, Event } from '../site/operations/transition.ts';
import type { Site } from '../site/site.ts';
import type { Operation } from '../site/store/ledger.ts';

export interface Effects {
  /** Looks at every box that has something to do. The work that this starts goes on beside later looks. */
  look(): void;
  /** Resolves when that work has ended. */
  settled(): Promise<void>;
}

const NO_ROLE = 'it cannot be drained: the agent lacks the drain role, which "pxelet setup" installs';
const SLOW_PROBE_MS = 5000;

/** Whether the agent has yet to take the operation's box down. */
const isAhead = ({ managed, step, sent }: Operation): boolean =>
  managed && sent === 0 && ['drain', 'leave', 'restart', 'trial'].includes(step);

export function createEffects(
  site: Site,
  switches: Switches,
  control: () => NodeControl | undefined,
): Effects {
  const { store, machines, signal, log, tenure } = site;
  const { view } = machines;
  const running = new Map<string, Promise<void>>();
  /** Each box that is in service and is being probed. */
  const probing = new Map<string, { pxe: string; sinceMs: number }>();
  /** The last that was logged for each box. */
  const errors = new Map<string, string>();

  function cluster(): NodeControl {
    const connected = control();
    if (!connected) throw new Error(K3S_AWAY);
    return connected;
  }

  function seatOf(id: string): Seat | undefined {
    const box = store.boxes.get(id);
    return box && seatOfBox(view, box);
  }

  function isOwn(seat: Seat): boolean {
    // Until they are listed again, the Nodes in a standby's store are as the last active agent saw them.
    const node = !tenure || view.cluster === 'watched' ? liveNodeOf(view, seat) : undefined;
    return node?.own === true || isOwnHost(seat.active.machine);
  }

  const hasSuccessor = (): boolean =>
    (tenure?.successors() ?? []).some(
      (host) => !store.operations.all().some((one) => one.machine === host && isAhead(one)),
    );

  /** For the agent's own host. Without a standby, this agent must be there again when the box is back. */
  function mayGoDown({ active }: Seat, request: string): boolean {
    const kind = store.requests.get(request)?.kind;
    if (!tenure || !kind) return false;
    if (hasSuccessor()) return true;
    const comesBack = kind === 'Restart' || (kind === 'Upgrade' && active.plan.spec.agent !== undefined);
    return comesBack && !tenure.expectsSuccessor();
  }

  /** A standby carries out the operation on the agent's own host. If there is none any more, only some may go on. */
  function staysFor(id: string): boolean {
    const [seat, operation] = [tenure && seatOf(id), store.operations.get(id)];
    if (!seat || !operation || !isAhead(operation) || !isOwn(seat)) return false;
    const { id: request } = operation.request;
    if (!hasSuccessor()) return !!store.requests.get(request) && !mayGoDown(seat, request);
    tenure?.handOver();
    return true;
  }

  async function findObstacle(seat: Seat, effect: Effect & { do: 'probe' }): Promise<string | undefined> {
    const node = liveNodeOf(view, seat);
    if (isOwn(seat) && !mayGoDown(seat, effect.request))
      return `it is the agent's own host${tenure ? ', and no standby is ready to take over' : ''}`;
    if (site.leadership.displacedBy('cluster')) return 'another agent holds this site';
    if (effect.drains && !(await cluster().mayDrain())) return NO_ROLE;
    const power = switches(seat.active, effect);
    const state = await power.status();
    if (state === 'on' && effect.onlyIfOff) return MAY_BE_IN_USE;
    if (state === 'unknown' && node?.ready) return power.cannot('cycle') ?? SERVICE_SILENT;
    return power.cannot(state === 'on' ? 'cycle' : 'on');
  }

  async function usePower({ active }: Seat, effect: Effect): Promise<Event | undefined> {
    const gently = 'gently' in effect && effect.gently;
    const power = switches(active, { gently });
    if (effect.do === 'switch') {
      try {
        await (effect.call === 'cycle' ? power.cycle() : power.turn('on'));
        return { is: 'switched' };
      } catch (error) {
        if (!isPowerError(error, 'unanswered')) throw error;
        return { is: 'switched', unanswered: error.message };
      }
    }
    if (effect.do !== 'prepare') {
      const switchOn = async (): Promise<unknown> => (await power.status()) === 'off' && power.turn('on');
      return void (await switchOn().catch(() => undefined));
    }

    let noNetboot: string | undefined;
    // Most machines have the network first in their boot order, so it is worth going on.
    if (effect.netboot) {
      await power.netboot().catch((error: unknown) => {
        if (!isPowerError(error, 'refused')) throw error;
        noNetboot = messageOf(error);
      });
    }
    const state = await power.status();
    const { machine } = active;
    const hasBmc = machine.power && schemeOf(machine.power.address) !== 'wol';
    const byService = !hasBmc || (gently && machines.services.isListening(machine));
    return { is: 'prepared', isOn: state === 'unknown' ? undefined : state === 'on', byService, noNetboot };
  }

  async function answer(id: string, effect: Effect): Promise<Event | undefined> {
    switch (effect.do) {
      case 'drain': {
        const draining = cluster().drain(effect.node, effect.force);
        return { is: 'drained', staying: await draining.catch((error: unknown) => [messageOf(error)]) };
      }
      case 'remove':
        return void (await cluster().remove(effect.node));
      case 'uncordon':
        await cluster().uncordon(effect.node);
        return { is: 'uncordoned' };
      case 'unlist':
        return void (await commitEdits(site, unlist(factsOf(site), effect.machine).edits));
      case 'mark':
        await cluster().mark(effect.node, effect.marks);
        return { is: 'marked' };
      default: {
        const seat = seatOf(id);
        return (
          seat &&
          usePower(seat, effect).catch((error: unknown): Event | undefined => {
            if (!(error instanceof PowerError)) throw error;
            return effect.do === 'keep on' ? undefined : { is: 'given up', reason: error.message };
          })
        );
      }
    }
  }

  async function carryOut(id: string, effect: Effect): Promise<void> {
    const [seat, operation] = [seatOf(id), store.operations.get(id)];
    let next: Effect | undefined;
    if (effect.do === 'probe') {
      const obstacle = seat && (await findObstacle(seat, effect).catch(messageOf));
      signal.throwIfAborted();
      probing.delete(id);
      next = machines.probed(id, effect.request, obstacle);
    } else {
      if (staysFor(id)) return;
      if (tenure) await tenure.replicated();
      const event = await answer(id, effect);
      signal.throwIfAborted();
      // The operation may have moved on while the answer was awaited.
      const { request, step } = store.operations.get(id) ?? {};
      const isCurrent = request?.id === operation?.request.id && step === operation?.step;
      if (event && (isCurrent || event.is === 'marked' || event.is === 'switched'))
        next = machines.dispatch(id, event);
    }
    if (next) await carryOut(id, next);
  }

  /** Only as many machines are probed as could then be taken out of service, unless a BMC keeps the others waiting. */
  function mayProbe(id: string): boolean {
    const plan = seatOf(id)?.active.plan;
    if (!plan) return false;
    const nowMs = site.clock.monotonic();
    const others = [...probing.values()].filter(({ pxe }) => pxe === plan.name);
    const isStuck = others.some(({ sinceMs }) => nowMs - sinceMs > SLOW_PROBE_MS);
    if (others.length >= plan.spec.install.maxUnavailable && !isStuck) return false;
    probing.set(id, { pxe: plan.name, sinceMs: nowMs });
    return true;
  }

  function start(id: string, effect: Effect): void {
    const task = carryOut(id, effect).then(
      () => void errors.delete(id),
      (error: unknown) => {
        const fields = { machine: store.boxes.get(id)?.machine, error: messageOf(error) };
        if (!signal.aborted && errors.get(id) !== fields.error)
          log.warn(fields, 'a step of a restart failed, and will be tried again');
        errors.set(id, fields.error);
      },
    );
    running.set(
      id,
      task.finally(() => (running.delete(id), probing.delete(id))),
    );
  }

  return {
    look() {
      for (const id of machines.busy().filter((box) => !running.has(box))) {
        if (staysFor(id)) continue;
        const effect = machines.dispatch(id, { is: 'tick' });
        if (effect && (effect.do !== 'probe' || !effect.isUp || mayProbe(id))) start(id, effect);
      }
    },
    settled: async () => void (await Promise.all(running.values())),
  };
}
