/** A pass is what a machine's token opens: one plan's image, files and reports. */
import { timingSafeEqual } from 'node:crypto';
import type { Machine } from '../../api/pxe.ts';
import type { MachineFacts, NetworkFacts } from '../render/facts.ts';
import { formatJoinToken } from '../render/join-token.ts';
import type { Plan } from '../render/plan.ts';
import type { Grant } from '../store/installs.ts';
import type { BootContext } from './context.ts';
import { type Decision, decide, isPending } from './decision.ts';
import { deriveKeys, type Keys } from './keys.ts';
import { recordOf } from './records.ts';
import type { Served } from './machine-index.ts';

export interface Pass {
  /** The machine as it is served now. */
  served: Served;
  /** The plan and the entry that it boots by. They are older than `served` once an install has begun. */
  plan: Plan;
  machine: Machine;
  seed: string;
  keys: Keys;
  grant?: Grant;
}

/** What the tokens of the machine's next boot, or else of its last install, are derived from. */
export function seedOf({ store }: BootContext, served: Served): string {
  const { name } = served.machine;
  if (served.plan.spec.policy === 'Always') return `${name}/always`;
  const record = recordOf(store.installs, served.machine);
  if (record?.seed && !isPending(served, record)) return record.seed;
  return `${name}/${served.reinstall}/${store.installs.forgotten(name).length}`;
}

export function factsOf({ store }: BootContext, keys: Keys, network: NetworkFacts): MachineFacts {
  return { network, token: keys.token, joinToken: formatJoinToken(keys.join, store.facts.get('caHash')) };
}

/** The pass under which the machine may fetch its image now, if it may. */
export function passFor(context: BootContext, served: Served, decision: Decision): Pass | undefined {
  if (decision.boot === 'disk') return undefined;
  const seed = seedOf(context, served);
  if (decision.boot === 'retry') return grantedPass(context, served, decision.grant, seed);
  return {
    served,
    plan: served.plan,
    machine: served.machine,
    seed,
    keys: deriveKeys(context.siteKey, seed),
  };
}

function grantedPass(context: BootContext, served: Served, grant: Grant, seed: string): Pass | undefined {
  const plan = context.store.plans.get(grant.plan)?.plan;
  const machine = plan?.spec.machines.find(({ name }) => name === grant.machine);
  return plan && machine && { served, plan, machine, seed, keys: deriveKeys(context.siteKey, seed), grant };
}

/** The pass that a URL's name and token stand for. */
export function redeem(context: BootContext, name: string, token: string): Pass | undefined {
  const { byName } = context.roster();
  for (const install of context.store.installs.running()) {
    const { grant, seed } = install;
    if (grant?.machine !== name || !seed || !sameToken(grant.token, token)) continue;
    const served = byName.get(install.name);
    if (served && context.inTime(install, grant.timeoutMs)) return grantedPass(context, served, grant, seed);
  }
  const served = byName.get(name);
  const pass = served && passFor(context, served, decide(context, served));
  return pass && sameToken(pass.keys.token, token) ? pass : undefined;
}

function sameToken(real: string, given: string): boolean {
  const [a, b] = [Buffer.from(real), Buffer.from(given)];
  return a.length === b.length && timingSafeEqual(a, b);
}
