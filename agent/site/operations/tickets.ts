/** A ticket is what a machine's token opens: one plan's image, files and reports. */
import { createHmac, timingSafeEqual } from 'node:crypto';
import type { Machine } from '../../api/pxe.ts';
import type { BootstrapToken } from '../plan/render/join-token.ts';
import type { Plan } from '../../api/plan.ts';
import { activeOf, formerBoxes, seatOf } from '../boxes/identity.ts';
import type { ActiveMachine } from '../boxes/machine-index.ts';
import type { View } from '../boxes/view.ts';
import type { Box, Grant } from '../store/ledger.ts';
import type { Store } from '../store/store.ts';
import { decide, type Decision, isInTime, pendingWipe } from './decision.ts';

export interface TicketContext {
  store: Store;
  view: View;
  /** Every token is derived from it. */
  siteKey: string;
}

export interface Ticket {
  /** The machine as it is served now. */
  active: ActiveMachine;
  /** The plan and the entry that it boots by. They are older than `active` once an install has begun. */
  plan: Plan;
  machine: Machine;
  seed: string;
  keys: Keys;
  grant?: Grant;
}

/** The seed of the machine's tokens: that of its next install if one is pending, else that of its last. */
export function seedOf({ store, view }: TicketContext, active: ActiveMachine): string {
  const { name } = active.machine;
  if (active.plan.spec.policy === 'Always') return `${name}/always`;
  const seat = seatOf(view, active);
  const request = pendingWipe(view, seat);
  if (seat.box.system?.seed && !request) return seat.box.system.seed;
  const seed = `${name}/${request?.reinstall ?? active.reinstall}/${store.forgotten.with(name).length}`;
  // An upgrade or a replacement may come with a value of the counter that an earlier install has used.
  const earlier = [seat.box, ...formerBoxes(store, name), ...store.boxes.with(`host ${name}`)];
  const isUsed = earlier.some(({ system }) => request && system && system.reinstall >= request.reinstall);
  return isUsed ? `${seed}/${request?.id}` : seed;
}

/** The ticket under which the machine may fetch its image now, if it may. */
export function ticketFor(
  context: TicketContext,
  active: ActiveMachine,
  decision: Decision,
): Ticket | undefined {
  if (decision.boot === 'disk') return undefined;
  const seed = seedOf(context, active);
  if (decision.boot === 'retry') return grantedTicket(context, active, decision.grant, seed);
  const { plan, machine } = active;
  return { active, plan, machine, seed, keys: deriveKeys(context.siteKey, seed) };
}

function grantedTicket(
  context: TicketContext,
  active: ActiveMachine,
  grant: Grant,
  seed: string,
): Ticket | undefined {
  const plan = context.store.plans.get(grant.plan)?.plan;
  const machine = plan?.spec.machines.find(({ name }) => name === grant.machine);
  return plan && machine && { active, plan, machine, seed, keys: deriveKeys(context.siteKey, seed), grant };
}

/** For the system that an upgrade in place gives a box. It keeps the name and the tokens of its install. */
export function upgradeTicket({ view, siteKey }: TicketContext, box: Box): Ticket | undefined {
  const [active, { hostname, seed } = {}] = [activeOf(view, box), box.system];
  if (!active || !hostname || !seed) return undefined;
  const machine = hostname === active.machine.name ? active.machine : { ...active.machine, name: hostname };
  return { active, plan: active.plan, machine, seed, keys: deriveKeys(siteKey, seed) };
}

/** The ticket that a URL's name and token stand for. */
export function redeem(context: TicketContext, name: string, token: string): Ticket | undefined {
  const { view } = context;
  // A machine may be renamed during its install.
  for (const box of view.ledger.boxes.with(`host ${name}`)) {
    const { system } = box;
    // cloud-init runs anew in a system on trial, and may fetch the PXE's files.
    const own = system?.slots?.trial && upgradeTicket(context, box);
    if (own && sameToken(own.keys.token, token)) return own;
    if (system?.grant?.machine !== name || !system.seed || !sameToken(system.grant.token, token)) continue;
    const active = activeOf(view, box);
    if (active && isInTime(view, system, system.grant.timeoutMs))
      return grantedTicket(context, active, system.grant, system.seed);
  }
  const active = view.index.byName.get(name);
  const ticket = active && ticketFor(context, active, decide(view, seatOf(view, active)));
  return ticket && sameToken(ticket.keys.token, token) ? ticket : undefined;
}

export function sameToken(real: string, given: string): boolean {
  const [a, b] = [Buffer.from(real), Buffer.from(given)];
  return a.length === b.length && timingSafeEqual(a, b);
}

export interface Keys {
  /** In the machine's URLs. */
  token: string;
  join: BootstrapToken;
}

/** Tokens are derived and not stored, so a plan of a thousand machines costs no writes. */
export function deriveKeys(siteKey: string, seed: string): Keys {
  const bytes = createHmac('sha512', siteKey).update(seed).digest();
  const base36 = BigInt(`0x${bytes.toString('hex', 16, 48)}`).toString(36);
  return {
    token: bytes.toString('hex', 0, 16),
    join: { id: base36.slice(-6), secret: base36.slice(-22, -6) },
  };
}
