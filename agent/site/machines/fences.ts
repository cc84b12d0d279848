/**
 * Install fences. A store that is new, salvaged, restored or taking over may lack install records that a peer has.
 * Until it has read each peer once, it starts no install that it knows only from a peer or from its own past.
 */
import { PEER_NAMES, type PeerName } from '../../api/names.ts';
import type { MachineEntry } from '../../api/spec.ts';
import { union } from '../../lib/collections.ts';
import type { Store } from '../store/store.ts';
import { changeOrders } from './orders.ts';

const CAUSES = {
  new: 'the store is new',
  salvaged: 'the store was damaged',
  restored: 'the store was restored',
  takeOver: 'this agent is taking the site over',
};
export type FenceCause = keyof typeof CAUSES;

/** Whether the store has a past of its own, which another store has gone on from. */
export const isOutdated = (cause: FenceCause | undefined): boolean =>
  cause === 'restored' || cause === 'takeOver';

export interface Fences {
  /** Why installs wait, while a configured peer is unread. */
  reason(): string | undefined;
  causeAt: (peer: PeerName) => FenceCause | undefined;
  raise(cause: FenceCause): void;
  /** The peer has the PXEs of these entries, so it is not only a backup that knows of them. */
  vouch(peer: PeerName, entries: MachineEntry[]): void;
  /** The peer's records and PXEs have all been taken in. */
  lift(peer: PeerName): void;
  /** Someone on site wants this PXE's installed machines to boot its image under the policy Always. */
  exempt(pxe: string): void;
  isExempt(pxe: string): boolean;
}

export function createFences(store: Store, peers: readonly PeerName[]): Fences {
  const { facts, installs } = store;
  const causeAt = (peer: PeerName): FenceCause | undefined =>
    facts.get(`fence.${peer}`) as FenceCause | undefined;
  const exempted = (): string[] => facts.get('fence.exempt')?.split('\n') ?? [];

  return {
    causeAt,
    reason() {
      const unread = peers.filter(causeAt);
      const cause = unread[0] && causeAt(unread[0]);
      return (
        cause &&
        `${CAUSES[cause]}, and the install records of the ${unread.join(' and the ')} are still unread`
      );
    },
    raise: (cause) =>
      store.transaction(() => {
        for (const peer of PEER_NAMES) facts.set(`fence.${peer}`, cause);
        facts.set('fence.exempt', undefined);
        const backupOnly = isOutdated(cause) && peers.length > 0;
        changeOrders(store, () => true, { authority: 'inherited', ...(backupOnly && { backupOnly }) });
        // An install that was running then may have used its other attempts since.
        installs.save(
          installs
            .running()
            .map((install) => ({ ...install, grant: install.grant && { ...install.grant, attempts: 0 } })),
        );
      }),
    vouch(peer, entries) {
      const names = new Set(causeAt(peer) && entries.map(({ name }) => name));
      changeOrders(store, ({ machine }) => names.has(machine), { backupOnly: undefined });
    },
    lift: (peer) => facts.set(`fence.${peer}`, undefined),
    exempt: (pxe) => facts.set('fence.exempt', union(exempted(), [pxe]).join('\n')),
    isExempt: (pxe) => exempted().includes(pxe),
  };
}
