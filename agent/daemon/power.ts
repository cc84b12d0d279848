/** Power control, as the rest of the agent sees it. */
import type { NodeControl, UseCluster } from '../api/cluster.ts';
import type { PowerAction, PowerState } from '../api/power.ts';
import { messageOf } from '../lib/errors.ts';
import type { Service } from '../lib/service.ts';
import { sleep } from '../lib/wait.ts';
import { createSwitches } from '../power/switches.ts';
import { seatOf } from '../site/boxes/identity.ts';
import { autoAdopt } from '../site/edits/auto-adopt.ts';
import { factsOf } from '../site/edits/facts.ts';
import { requireServed } from '../site/edits/machines.ts';
import { wipesOfMachines } from '../site/edits/wipes.ts';
import { isOwnHost } from '../site/leadership.ts';
import type { Adopt } from '../site/operations/answers.ts';
import { isArmed } from '../site/operations/decision.ts';
import type { Site } from '../site/site.ts';
import { createEffects } from './effects.ts';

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

export interface Power {
  adopt: Adopt;
  /** Restarts the machines that are due. */
  run: Service;
  useCluster: UseCluster;
  /** For `pxelet power`: acts at once, and drains nothing. */
  act(name: string, action: PowerAction): Promise<PowerReport>;
  /** For `pxelet doctor`: asks each machine's power control whether it could restart the machine. */
  check(): Promise<PowerCheck[]>;
}

export function createPower(site: Site, lookEveryMs = 2000): Power {
  const { machines, log } = site;
  let control: NodeControl | undefined;
  const switches = createSwitches(site, machines.services);
  const effects = createEffects(site, switches, () => control);

  return {
    async run(signal, ready) {
      ready();
      for (let lastError; !signal.aborted; await sleep(lookEveryMs, signal)) {
        try {
          effects.look();
          lastError = undefined;
        } catch (error) {
          if (lastError !== messageOf(error))
            log.error({ error: messageOf(error) }, 'cannot restart machines');
          lastError = messageOf(error);
        }
      }
      await effects.settled();
    },
    adopt: (mac, report) => autoAdopt(site, mac, report),
    useCluster(next, signal) {
      if (signal.aborted) return;
      control = next;
      signal.addEventListener('abort', () => control === next && (control = undefined));
    },
    async act(name, action) {
      const active = requireServed(machines, name);
      if ((action === 'off' || action === 'cycle') && isOwnHost(active.machine))
        throw new Error(`${name} is the agent's own host: shut it down or reboot it from its own shell`);
      const power = switches(active, { byHand: true });
      const [armed, state] = [isArmed(machines.decide(active)), await power.status()];
      const disk = armed
        ? wipesOfMachines(factsOf(site), active.plan.spec, new Set([name]))[0]?.disk
        : undefined;
      if (action === 'status') return { machine: name, state, armed, disk };

      const call = action === 'cycle' && state !== 'on' ? 'on' : action;
      const lack = power.cannot(call);
      if (lack) throw new Error(`${name}: ${lack}`);
      machines.dispatch(seatOf(machines.view, active).box.id, {
        is: 'switched by hand',
        off: action === 'off',
      });
      machines.timeline.add(name, 'restarting', `is switched by "pxelet power ${action}"`);
      await site.tenure?.replicated();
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
          const ask = async (): Promise<undefined> => void (await switches(active).check());
          return { machine: active.machine.name, fault: await ask().catch(messageOf) };
        }),
      );
    },
  };
}
