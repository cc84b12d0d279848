/** Picks a machine's driver, and adds what all drivers need: a timeout, retries, and care for the BMC's account. */
import { createHmac } from 'node:crypto';
import pLimit from 'p-limit';
import type { Config } from '../api/config.ts';
import type { Links } from '../api/link.ts';
import type { Plan } from '../api/plan.ts';
import { type PowerSpec, type PowerState, schemeOf } from '../api/power.ts';
import type { Machine } from '../api/pxe.ts';
import { sleep } from '../lib/wait.ts';
import { commandDriver } from './drivers/command.ts';
import { BusyError, type Credentials, type Driver, isPowerError, PowerError } from './drivers/driver.ts';
import { ipmiDriver } from './drivers/ipmi.ts';
import { redfishDriver } from './drivers/redfish.ts';
import { wakeOnLanDriver } from './drivers/wake-on-lan.ts';

export const SERVICE_SILENT = 'its node service has not reported lately';

interface Target {
  machine: Machine;
  plan: Plan;
}

/** What the drivers need of the site. */
interface Surroundings {
  config: () => Config;
  links: Links;
  signal: AbortSignal;
  store: {
    secrets: { get(name: string): Record<string, string> | undefined };
    facts: {
      get(key: 'siteKey' | `refusedLogin.${string}`): string | undefined;
      set(key: `refusedLogin.${string}`, value: string | undefined): void;
    };
  };
}

/** The service on each node, which can restart a system that runs. */
interface NodeServices {
  isListening(machine: Machine): boolean;
  driverOf(machine: Machine, usesInstaller: boolean): Driver | undefined;
}

export interface Switch {
  /** Why it cannot do this, if it cannot. */
  cannot(call: 'on' | 'off' | 'cycle'): string | undefined;
  status(): Promise<PowerState>;
  /** Resolves once the machine is in that state, where the driver can tell. */
  turn(to: 'on' | 'off'): Promise<void>;
  /** Restarts a machine that is on. A request that may have arrived is never repeated. */
  cycle(): Promise<void>;
  /** Fails as `refused` if the BMC will not take the request, also after the machine has had time for its POST. */
  netboot(): Promise<void>;
  /** For `pxelet doctor`: throws for what would make a restart fail. It tries once, and changes nothing. */
  check(): Promise<void>;
}

export interface SwitchOptions {
  /** A person runs the command, so a login that was refused before is tried once more. */
  byHand?: boolean;
  /** The node's own unit is used while it listens, because it lets the system shut down. */
  gently?: boolean;
}

/** Throws a `PowerError` if the machine's `power` cannot be used. */
export type Switches = (active: Target, options?: SwitchOptions) => Switch;

export const PATIENCE = {
  callMs: 30_000,
  tries: 3,
  pauseMs: 1000,
  changeMs: 60_000,
  postMs: 180_000,
  checkMs: 15_000,
};

const LACKS: Partial<Record<keyof Driver, string>> = {
  on: `${SERVICE_SILENT}, and nothing can switch it on`,
  off: 'nothing can switch it off',
  cycle: 'Wake-on-LAN can only switch it on',
};

const CALLS_AT_ONCE = 16;
const TURN_MS = 250;

type Pace = <T>(call: () => Promise<T>) => Promise<T>;

/** Spreads out many calls. One that takes longer than its turn goes on beside the next, so a hung BMC holds up no other. */
function createPace(signal: AbortSignal): Pace {
  const limit = pLimit(CALLS_AT_ONCE);
  return (call) =>
    new Promise((resolve, reject) => {
      void limit(() => Promise.race([call().then(resolve, reject), sleep(TURN_MS, signal)]));
    });
}

const noAnswerIn = (ms: number): PowerError =>
  new PowerError('unanswered', `its power control gave no answer in ${ms / 1000} s`);

export function createSwitches(site: Surroundings, units: NodeServices, patience = PATIENCE): Switches {
  const { store, signal } = site;
  const [paceWork, paceChecks] = [createPace(signal), createPace(signal)];
  const leaders = new Map<string, Promise<unknown>>();

  /** Machines may share a BMC. Concurrent calls wait for the first one, so that a wrong login is sent once. */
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

  function driverOf({ machine, plan }: Target): Driver {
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

    async function tryOnce<T>(call: (signal: AbortSignal) => Promise<T>, timeoutMs: number): Promise<T> {
      signal.throwIfAborted();
      const refusal = store.facts.get(refusedLogin);
      if (refusal && !byHand) throw new PowerError('credentials', refusal);
      const timeout = AbortSignal.timeout(timeoutMs);
      try {
        const result = await call(AbortSignal.any([signal, timeout]));
        store.facts.set(refusedLogin, undefined);
        return result;
      } catch (error) {
        if (!isPowerError(error, 'credentials')) throw timeout.aborted ? noAnswerIn(timeoutMs) : error;
        const message = `${error.message}. It is not tried again until the Secret ${machine.power?.secret} changes, or "pxelet power status ${machine.name}" is run`;
        store.facts.set(refusedLogin, message);
        throw new PowerError('credentials', message);
      }
    }

    function askNow(name: keyof Driver, timeoutMs: number): Promise<PowerState | void> {
      const call = driver[name];
      if (!call) return Promise.reject(new PowerError('refused', LACKS[name] ?? name));
      const once = (): Promise<PowerState | void> => tryOnce<PowerState | void>(call, timeoutMs);
      return machine.power?.secret ? afterLeader(refusedLogin, once) : once();
    }

    const ask = (name: keyof Driver): Promise<PowerState | void> =>
      byHand ? askNow(name, patience.callMs) : paceWork(() => askNow(name, patience.callMs));

    /** A command that a person runs is not retried after a timeout. */
    const notFinal: PowerError['kind'][] = byHand ? ['unavailable'] : ['unavailable', 'unanswered'];

    async function retried<T>(work: () => Promise<T>, after = notFinal): Promise<T> {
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

    /** The request can safely be repeated, and not every BMC says when its refusal will pass. */
    async function netboot(): Promise<void> {
      const deadline = performance.now() + patience.postMs;
      while (driver.netboot) {
        try {
          return void (await retried(() => ask('netboot'), [...notFinal, 'refused']));
        } catch (error) {
          if (!(error instanceof BusyError)) throw error;
          // A machine that is stuck in its POST needs the restart all the more.
          if (performance.now() > deadline) throw new PowerError('refused', error.message);
          await sleep(patience.pauseMs * 5, signal);
        }
      }
    }

    /** The time also runs while it waits behind another call to the same BMC. */
    async function check(): Promise<void> {
      const overdue = sleep(patience.checkMs, signal).then(() =>
        Promise.reject(noAnswerIn(patience.checkMs)),
      );
      await Promise.race([askNow(driver.check ? 'check' : 'status', patience.checkMs), overdue]);
    }

    return {
      cannot,
      status,
      turn,
      cycle: async () => void (await retried(() => ask('cycle'), ['unavailable'])),
      netboot,
      check: () => paceChecks(check),
    };
  };
}
