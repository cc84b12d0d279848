/** The loop that begins the restarts which are due, and takes each through its steps. */
import type { Drainer } from '../api/drain.ts';
import { messageOf } from '../lib/errors.ts';
import { backoffMs } from '../lib/wait.ts';
import type { ActiveMachine } from '../site/machines/machine-index.ts';
import { recordOf } from '../site/machines/records.ts';
import { haltOf, requestOf } from '../site/machines/restart-requests.ts';
import type { Site } from '../site/site.ts';
import type { PowerRecord, Restart } from '../site/store/power.ts';
import { PowerError } from './drivers/driver.ts';
import { UNIT_SILENT } from './drivers/node-unit.ts';
import { type Cause, causeOf, createGate, isInService, isOwnHost, K3S_AWAY, nodeOf } from './due.ts';
import { type Outcome, STEPS } from './restart-steps.ts';
import type { Switches } from './switches.ts';

export interface Restarts {
  /** Looks at every machine. The work that this starts goes on beside later looks. */
  look(): void;
  /** Resolves when that work has ended. */
  settled(): Promise<void>;
  /** Gives up the machine's restart, if it is in one. */
  halt(name: string, reason: string): void;
}

const RECHECK = { firstMs: 10_000, maxMs: 120_000 };
const NO_ROLE = 'it cannot be drained: the agent lacks the drain role, which "pxelet setup" installs';

const PURPOSE: Record<Cause, string> = {
  Install: 'for its install',
  Restart: 'as was asked',
  Repair: 'because it has no Ready Node',
};

export function createRestarts(site: Site, switches: Switches, drainer: () => Drainer | undefined): Restarts {
  const { store, machines, clock, signal, log } = site;
  const busy = new Map<string, Promise<void>>();
  /** The last that was logged for each machine. */
  const errors = new Map<string, string>();
  /** When each restart came to its step, or the agent started. */
  const entered = new Map<string, { step: Restart['step']; atMs: number }>();
  /** What a look at the machine's power control or Node found in the way, and when to look again. */
  const obstacles = new Map<string, { request: string; reason: string; failures: number; untilMs: number }>();

  function spawn(name: string, work: () => Promise<void>): void {
    const task = work().then(
      () => void errors.delete(name),
      (error: unknown) => {
        if (!signal.aborted && errors.get(name) !== messageOf(error))
          log.warn(
            { machine: name, error: messageOf(error) },
            'a step of a restart failed, and will be tried again',
          );
        errors.set(name, messageOf(error));
      },
    );
    busy.set(
      name,
      task.finally(() => busy.delete(name)),
    );
  }

  function update(name: string, change: Partial<PowerRecord>): void {
    signal.throwIfAborted();
    store.power.update([{ ...change, name }]);
  }

  function noteObstacle(active: ActiveMachine, reason: string): void {
    const { name } = active.machine;
    const failures = (obstacles.get(name)?.failures ?? 0) + 1;
    const untilMs = clock.monotonic() + backoffMs(failures, RECHECK);
    obstacles.set(name, { request: requestOf(store, active), reason, failures, untilMs });
  }

  /** Nothing is drained that cannot then be restarted. */
  async function findObstacle(
    active: ActiveMachine,
    cause: Cause,
    node?: string,
  ): Promise<string | undefined> {
    if (isOwnHost(active.machine)) return "it is the agent's own host";
    if (node !== undefined) {
      const cluster = drainer();
      if (!cluster) return K3S_AWAY;
      if (!(await cluster.permitted())) return NO_ROLE;
      const indispensable = (await cluster.inspect(node))?.indispensable;
      if (indispensable) return indispensable;
    }
    const power = switches(active, { gently: cause === 'Restart' });
    const state = await power.status();
    if (state === 'unknown' && node !== undefined && isInService(site, active))
      return power.cannot('cycle') ?? UNIT_SILENT;
    return power.cannot(state === 'on' ? 'cycle' : 'on');
  }

  async function begin(active: ActiveMachine, cause: Cause): Promise<void> {
    const { name } = active.machine;
    const [request, node] = [requestOf(store, active), nodeOf(site, active)];
    const obstacle = await findObstacle(active, cause, node).catch(messageOf);
    if (obstacle) return noteObstacle(active, obstacle);
    obstacles.delete(name);

    const isUnchanged = machines.index().byName.get(name) === active && causeOf(site, active) === cause;
    if (!isUnchanged || nodeOf(site, active) !== node || createGate(site)(active, cause)) return;
    const record = recordOf(store.installs, active.machine);
    // A Node that is down can be neither drained nor waited for.
    const drained = cause === 'Repair' ? undefined : node;
    update(name, {
      restart: {
        cause,
        step: 'drain',
        request,
        node: drained,
        serial: record && (record.serial ?? 0),
        sent: 0,
      },
      halt: undefined,
      waiting: undefined,
      keptOff: undefined,
    });
    machines.timeline.add(
      name,
      'restarting',
      `is ${drained ? 'drained and ' : ''}restarted ${PURPOSE[cause]}`,
    );
    await advance(name);
  }

  function halt(name: string, reason: string): void {
    const { restart } = store.power.get(name);
    if (!restart || restart.step === 'uncordon') return;
    // Whatever kept one machine from its new image would probably keep the next too.
    const blocks = restart.cause === 'Install' && restart.serial !== undefined;
    update(name, {
      restart: { ...restart, step: 'uncordon' },
      halt: { request: restart.request, reason, blocks },
    });
    machines.timeline.add(name, 'halted', reason);
  }

  function waitedMs(name: string, { step, node, cause }: Restart): number {
    const nowMs =
      node !== undefined || cause === 'Repair' ? machines.health.connectedMs() : clock.monotonic();
    if (entered.get(name)?.step !== step) entered.set(name, { step, atMs: nowMs });
    return nowMs - (entered.get(name)?.atMs ?? nowMs);
  }

  async function release(name: string, { node }: Restart): Promise<void> {
    if (node !== undefined && site.peers.has('cluster')) {
      const cluster = drainer();
      if (!cluster) return;
      await cluster.uncordon(node);
    }
    entered.delete(name);
    update(name, { restart: undefined });
  }

  async function advance(name: string): Promise<void> {
    let { restart } = store.power.get(name);
    if (!restart) return;
    if (restart.step === 'uncordon') return release(name, restart);

    const commit = (change: Partial<Restart>, more?: Partial<PowerRecord>): void => {
      if (!restart || store.power.get(name).restart !== restart) throw new Error('the restart was given up');
      restart = { ...restart, ...change };
      update(name, { ...more, restart });
    };
    const active = machines.index().byName.get(name);
    let outcome: Outcome = 'uncordon';
    try {
      if (active) {
        const gently = restart.cause === 'Restart';
        const context = {
          site,
          active,
          restart,
          commit,
          drainer: drainer(),
          waitedMs: waitedMs(name, restart),
        };
        outcome = await STEPS[restart.step]({ ...context, power: () => switches(active, { gently }) });
      }
    } catch (error) {
      if (!(error instanceof PowerError)) throw error;
      outcome = { halt: error.message };
    }
    if (outcome === undefined) return;
    if (typeof outcome === 'string') commit({ step: outcome });
    else halt(name, outcome.halt);
    await advance(name);
  }

  /** Begins what is due, and returns why the rest waits. */
  function beginDue(): Map<string, string> {
    const [gate, waits] = [createGate(site), new Map<string, string>()];
    for (const served of machines.index().byPxe.values()) {
      // Only as many machines are checked as could then be taken out of service.
      let checking = served.filter(
        (active) => busy.has(active.machine.name) && isInService(site, active),
      ).length;
      for (const active of served) {
        const { name, power } = active.machine;
        const cause = store.power.get(name).restart ? undefined : causeOf(site, active);
        if (!cause || haltOf(store, active)) continue;
        // A new box without power control is switched on by whoever plugs it in.
        if (cause === 'Install' && !power && !recordOf(store.installs, active.machine)) continue;
        const [held, obstacle] = [gate(active, cause), obstacles.get(name)];
        const reason = held ?? obstacle?.reason;
        if (reason) waits.set(name, `it is not ${cause === 'Repair' ? 'repaired' : 'restarted'}: ${reason}`);
        const isResting =
          obstacle?.request === requestOf(store, active) && clock.monotonic() < obstacle.untilMs;
        if (held || isResting || busy.has(name)) continue;
        if (!isInService(site, active) || checking++ < active.plan.spec.install.maxUnavailable)
          spawn(name, () => begin(active, cause));
      }
    }
    return waits;
  }

  /** Forgets what no longer holds, and writes why each machine waits. */
  function tidy(waits: Map<string, string>): void {
    const { byName } = machines.index();
    const names = new Set([...store.power.all().map(({ name }) => name), ...waits.keys()]);
    const records = [...names].flatMap((name) => {
      const [record, active] = [store.power.get(name), byName.get(name)];
      if (!active) return record.restart ? record : [];
      const isWell = isInService(site, active);
      const isOver = !haltOf(store, active) || (isWell && record.repairs !== undefined);
      const now = {
        halt: isOver ? undefined : record.halt,
        repairs: isWell ? undefined : record.repairs,
        waiting: waits.get(name),
      };
      return now.halt === record.halt && now.repairs === record.repairs && now.waiting === record.waiting
        ? record
        : { ...record, ...now };
    });
    store.power.replace(records);
  }

  return {
    halt,
    look() {
      for (const { name, restart } of store.power.all())
        if (restart && !busy.has(name)) spawn(name, () => advance(name));
      tidy(beginDue());
    },
    settled: async () => void (await Promise.all(busy.values())),
  };
}
