/** Power control, as the rest of the agent sees it. */
import type { Drainer, UseCluster } from '../api/drain.ts';
import type { PowerAction, PowerState } from '../api/power.ts';
import { messageOf } from '../lib/errors.ts';
import type { Service } from '../lib/service.ts';
import { sleep } from '../lib/wait.ts';
import type { PowerHooks } from '../site/installer/answers.ts';
import { isArmed } from '../site/machines/decision.ts';
import { wipesOfMachines } from '../site/machines/wipes.ts';
import type { Site } from '../site/site.ts';
import { autoAdopt } from './auto-adopt.ts';
import { createNodeUnits } from './drivers/node-unit.ts';
import { isOwnHost } from './due.ts';
import { createRestarts } from './restarts.ts';
import { createSwitches } from './switches.ts';

export interface PowerReport {
  machine: string;
  state: PowerState;
  /** Whether its next network boot wipes it. */
  armed: boolean;
  /** Which disk that is, as in a `Wipe`. */
  disk?: string;
}

export interface PowerCheck {
  machine: string;
  fault?: string;
}

export interface Power extends PowerHooks {
  /** Restarts the machines that are due. */
  run: Service;
  useCluster: UseCluster;
  /** For `pxelet power`: acts at once, and drains nothing. */
  act(name: string, action: PowerAction): Promise<PowerReport>;
  /** For `pxelet doctor`: asks each machine's power control for its state. */
  check(): Promise<PowerCheck[]>;
}

export function createPower(site: Site, lookEveryMs = 2000): Power {
  const { store, machines, log } = site;
  let drainer: Drainer | undefined;
  const units = createNodeUnits(site);
  const switches = createSwitches(site, units);
  const restarts = createRestarts(site, switches, () => drainer);

  function keepOff(name: string, keptOff: true | undefined): void {
    if (store.power.get(name).keptOff !== keptOff) store.power.update([{ name, keptOff }]);
  }
  machines.timeline.onStep(
    ({ machine, kind }) => kind === 'healthy' && keepOff(machine, undefined),
    site.signal,
  );

  return {
    async run(signal, ready) {
      ready();
      for (let lastError; !signal.aborted; await sleep(lookEveryMs, signal)) {
        try {
          restarts.look();
          lastError = undefined;
        } catch (error) {
          if (lastError !== messageOf(error))
            log.error({ error: messageOf(error) }, 'cannot restart machines');
          lastError = messageOf(error);
        }
      }
      await restarts.settled();
    },
    answerUnit: units.answer,
    adopt: (mac, report) => autoAdopt(site, mac, report),
    useCluster(next, signal) {
      if (signal.aborted) return;
      drainer = next;
      signal.addEventListener('abort', () => drainer === next && (drainer = undefined));
    },
    async act(name, action) {
      const active = machines.index().byName.get(name);
      if (!active) throw new Error(`no machine ${name} is served: "pxelet get machines" lists them`);
      if ((action === 'off' || action === 'cycle') && isOwnHost(active.machine))
        throw new Error(`${name} is the agent's own host`);
      const power = switches(active, { byHand: true });
      const [armed, state] = [isArmed(machines.decide(active)), await power.status()];
      const disk = armed ? wipesOfMachines(store, active.plan.spec, new Set([name]))[0]?.disk : undefined;
      if (action === 'status') return { machine: name, state, armed, disk };

      const call = action === 'cycle' && state !== 'on' ? 'on' : action;
      const lack = power.cannot(call);
      if (lack) throw new Error(`${name}: ${lack}`);
      if (action === 'off') restarts.halt(name, 'it was switched off by hand');
      // A recovery that has not been noted yet would otherwise come after this, and end the keeping off.
      machines.health.tick(machines.index());
      keepOff(name, action === 'off' || undefined);
      machines.timeline.add(name, 'restarting', `is switched by "pxelet power ${action}"`);
      await (call === 'cycle' ? power.cycle() : power.turn(call));
      return {
        machine: name,
        state: state === 'unknown' ? state : call === 'off' ? 'off' : 'on',
        armed,
        disk,
      };
    },
    check() {
      const switched = [...machines.index().byName.values()].filter(({ machine }) => machine.power);
      return Promise.all(
        switched.map(async (active) => {
          const ask = async (): Promise<undefined> => void (await switches(active).status());
          return { machine: active.machine.name, fault: await ask().catch(messageOf) };
        }),
      );
    },
  };
}
