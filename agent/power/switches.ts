/** Picks a machine's driver, and adds what all drivers need: a timeout, retries, and care for the BMC's account. */
import { createHmac } from 'node:crypto';
import pLimit from 'p-limit';
import { type PowerSpec, type PowerState, schemeOf } from '../api/power.ts';
import type { Machine } from '../api/pxe.ts';
import { sleep } from '../lib/wait.ts';
import type { ActiveMachine } from '../site/machines/machine-index.ts';
import type { Site } from '../site/site.ts';
import { commandDriver } from './drivers/command.ts';
import { type Credentials, type Driver, isPowerError, PowerError } from './drivers/driver.ts';
import { ipmiDriver } from './drivers/ipmi.ts';
import { type NodeUnits, UNIT_SILENT } from './drivers/node-unit.ts';
import { redfishDriver } from './drivers/redfish.ts';
import { wakeOnLanDriver } from './drivers/wake-on-lan.ts';

export interface Switch {
  /** Why it cannot do this, if it cannot. */
  cannot(call: 'on' | 'off' | 'cycle'): string | undefined;
  status(): Promise<PowerState>;
  /** Resolves once the machine is in that state, where the driver can tell. */
  turn(to: 'on' | 'off'): Promise<void>;
  /** Restarts a machine that is on. A request that may have arrived is never repeated. */
  cycle(): Promise<void>;
  netboot(): Promise<void>;
}

export interface SwitchOptions {
  /** A person asks, so a login that was refused before is tried once more. */
  byHand?: boolean;
  /** The node's own unit is used while it listens, because it lets the system shut down. */
  gently?: boolean;
}

/** Throws a `PowerError` if the machine's `power` cannot be used. */
export type Switches = (active: ActiveMachine, options?: SwitchOptions) => Switch;

export const PATIENCE = { callMs: 30_000, tries: 3, pauseMs: 1000, changeMs: 60_000 };
const CALLS_AT_ONCE = 16;
const NOT_FINAL: PowerError['kind'][] = ['unavailable', 'unanswered'];

const LACKS: Partial<Record<keyof Driver, string>> = {
  on: `${UNIT_SILENT}, and nothing can switch it on`,
  off: 'nothing can switch it off',
  cycle: 'Wake-on-LAN can only switch it on',
};

export function createSwitches(
  site: Pick<Site, 'store' | 'config' | 'links' | 'signal'>,
  units: NodeUnits,
  patience = PATIENCE,
): Switches {
  const { store, signal } = site;
  const limit = pLimit(CALLS_AT_ONCE);
  const leaders = new Map<string, Promise<unknown>>();

  /** Machines may share a BMC. Of the calls that come together one goes first, so that a wrong login is sent once. */
  function afterLeader<T>(login: string, call: () => Promise<T>): Promise<T> {
    const leader = leaders.get(login);
    if (leader) return leader.then(call, call);
    const result = call().finally(() => leaders.delete(login));
    leaders.set(login, result);
    return result;
  }

  function credentialsOf({ secret = '' }: PowerSpec): Credentials {
    const data = store.secrets.get(secret);
    if (!data) throw new PowerError('refused', `the Secret ${secret} is not on site`);
    // `echo` and editors leave a line break at the end of a file.
    const [username, password] = [data.username, data.password].map((text) => text?.replace(/\r?\n$/, ''));
    if (username && password) return { username, password };
    throw new PowerError('refused', `the Secret ${secret} needs the keys username and password`);
  }

  function driverOf({ machine, plan }: ActiveMachine): Driver {
    const { power } = machine;
    const unit = units.driverOf(machine, plan.spec.image !== undefined);
    if (unit && !power) return unit;
    if (!power) throw new PowerError('refused', 'it has no power control');
    switch (schemeOf(power.address)) {
      case 'wol':
        return { ...wakeOnLanDriver(machine.macs, site.links.current()), ...unit };
      case 'command':
        return commandDriver(power.address, site.config().power.commands);
      case 'ipmi':
        return ipmiDriver(power.address, credentialsOf(power));
      default:
        return redfishDriver(power, credentialsOf(power));
    }
  }

  /** Changes with the BMC, the Secret and the counter `restart`, by which the hub can ask for another try. */
  function loginId({ power, restart }: Machine): string {
    const login = power?.secret && [new URL(power.address).host, credentialsOf(power), restart];
    return createHmac('sha256', store.facts.get('siteKey') ?? '')
      .update(JSON.stringify(login ?? ''))
      .digest('hex');
  }

  return (active, { byHand, gently } = {}) => {
    // The unit needs no login, so a BMC's faulty one must not hold it back.
    const byUnit = gently && units.isListening(active.machine);
    const machine = byUnit ? { ...active.machine, power: undefined } : active.machine;
    const driver = driverOf({ ...active, machine });
    const cannot = (call: keyof Driver): string | undefined => (driver[call] ? undefined : LACKS[call]);
    const refusedLogin = `refusedLogin.${loginId(machine)}` as const;

    async function tryOnce<T>(call: (signal: AbortSignal) => Promise<T>): Promise<T> {
      signal.throwIfAborted();
      const refusal = store.facts.get(refusedLogin);
      if (refusal && !byHand) throw new PowerError('credentials', refusal);
      const timeout = AbortSignal.timeout(patience.callMs);
      try {
        const result = await call(AbortSignal.any([signal, timeout]));
        store.facts.set(refusedLogin, undefined);
        return result;
      } catch (error) {
        if (timeout.aborted)
          throw new PowerError(
            'unanswered',
            `its power control gave no answer in ${patience.callMs / 1000} s`,
          );
        if (!isPowerError(error, 'credentials')) throw error;
        const message = `${error.message}. It is not tried again until the Secret ${machine.power?.secret} changes, or "pxelet power status ${machine.name}" is run`;
        store.facts.set(refusedLogin, message);
        throw new PowerError('credentials', message);
      }
    }

    function ask(name: keyof Driver): Promise<PowerState | void> {
      const call = driver[name];
      if (!call) throw new PowerError('refused', LACKS[name] ?? name);
      const limited = (): Promise<PowerState | void> => limit(() => tryOnce<PowerState | void>(call));
      return machine.power?.secret ? afterLeader(refusedLogin, limited) : limited();
    }

    async function retried<T>(work: () => Promise<T>, after = NOT_FINAL): Promise<T> {
      for (let tries = 1; ; tries++) {
        try {
          return await work();
        } catch (error) {
          if (tries >= patience.tries || !isPowerError(error, ...after)) throw error;
          await sleep(patience.pauseMs * tries, signal);
        }
      }
    }

    const status = async (): Promise<PowerState> => (await retried(() => ask('status'))) ?? 'unknown';

    async function turn(to: 'on' | 'off'): Promise<void> {
      await retried(async () => (await ask('status')) === to || ask(to));
      const deadline = performance.now() + patience.changeMs;
      while (![to, 'unknown'].includes(await status())) {
        if (performance.now() > deadline)
          throw new PowerError('unanswered', `it is not ${to} after ${patience.changeMs / 1000} s`);
        await sleep(patience.pauseMs, signal);
      }
    }

    return {
      cannot,
      status,
      turn,
      cycle: async () => void (await retried(() => ask('cycle'), ['unavailable'])),
      netboot: async () => void (driver.netboot && (await retried(() => ask('netboot')))),
    };
  };
}
