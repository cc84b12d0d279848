/** Decides when a machine has received its image. For an installer, that is when an attempt is spent. */
import { messageOf } from '../../lib/errors.ts';
import { imageFiles, imageId } from '../../api/plan.ts';
import { seatOf } from '../boxes/identity.ts';
import type { Core } from './core.ts';
import { decide } from './decision.ts';
import type { Handovers } from './handovers.ts';
import { type Ticket, type TicketContext, ticketFor } from './tickets.ts';
import type { Timeline } from '../boxes/timeline.ts';

export interface Deliveries {
  /** Why the image may not leave under this ticket now, if it may not. */
  blockedReason(ticket: Ticket): string | undefined;
  /** A boot starts over, so an earlier fetch of the image's last file no longer counts. */
  restart(ticket: Ticket): void;
  /** Whether `commit` may write to the store. */
  writes(ticket: Ticket): boolean;
  /** Throws if the file's last byte must not leave. */
  commit(ticket: Ticket, file: string): void;
}

export function createDeliveries(
  context: TicketContext,
  core: Core,
  handovers: Handovers,
  timeline: Timeline,
): Deliveries {
  const { store, view } = context;
  /** By token, for the policy Always, which must boot with a full disk too. */
  const live = new Map<string, Set<string>>();

  /** Asks again, because much can change while a large file is on its way. Gives the reason for a refusal. */
  function renew(ticket: Ticket): { ticket: Ticket; boot: 'live' | 'install' | 'retry' } | string {
    const active = view.index.byName.get(ticket.active.machine.name);
    if (!active) return 'it was removed';
    const decision = decide(view, seatOf(view, active));
    if (decision.boot === 'disk' || decision.boot === 'inspect') return decision.reason;
    const fresh = ticketFor(context, active, decision);
    if (fresh?.keys.token !== ticket.keys.token) return 'its entry has changed';
    if (imageId(fresh.plan.assets) !== imageId(ticket.plan.assets)) return 'its image has changed';
    return { ticket: fresh, boot: decision.boot };
  }

  const isWhole = ({ plan }: Ticket, files: Set<string>): boolean =>
    imageFiles(plan.spec).every(({ name }) => files.has(name));

  function commitLive(ticket: Ticket, file: string): void {
    const { token } = ticket.keys;
    const files = (live.get(token) ?? new Set()).add(file);
    if (!isWhole(ticket, files)) return void live.set(token, files);
    store.afterCommit(() => live.delete(token));
    try {
      store.deliveries.markBooted(ticket.machine.name);
    } catch {
      // The phase is only for show, and is right in memory. Other writes report the disk.
    }
    timeline.add(ticket.machine.name, 'booted', 'received its kernel and initrds');
  }

  /** Every file is on record, so that a restart between two of them cannot hide an install. */
  function commitInstaller(ticket: Ticket, boot: 'install' | 'retry', file: string): void {
    const { token } = ticket.keys;
    if (!isWhole(ticket, new Set([...store.deliveries.files(token), file])))
      return store.transaction(() => store.deliveries.add(token, file));
    store.transaction(() => {
      const attempt = { is: boot, seed: ticket.seed, token, handover: handovers.begin() };
      core.dispatch(seatOf(view, ticket.active).box.id, attempt);
      store.deliveries.clear(token);
    });
  }

  return {
    blockedReason(ticket) {
      const renewed = renew(ticket);
      return typeof renewed === 'string' ? renewed : undefined;
    },
    restart({ plan, keys }) {
      const last = imageFiles(plan.spec).at(-1)?.name ?? '';
      live.get(keys.token)?.delete(last);
      if (store.deliveries.files(keys.token).includes(last)) store.deliveries.remove(keys.token, last);
    },
    writes: ({ plan, machine }) => plan.spec.policy !== 'Always' || !store.deliveries.hasBooted(machine.name),
    commit(ticket, file) {
      try {
        const renewed = renew(ticket);
        if (typeof renewed === 'string') throw new Error(renewed);
        if (renewed.boot === 'live') commitLive(renewed.ticket, file);
        else commitInstaller(renewed.ticket, renewed.boot, file);
      } catch (error) {
        const { name } = ticket.active.machine;
        timeline.add(name, 'refused', `the end of ${file} was withheld: ${messageOf(error)}`);
        throw error;
      }
    },
  };
}
