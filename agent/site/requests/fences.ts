/**
 * Install fences. A store that is new, salvaged, restored or taking over may lack install records that a peer has.
 * Until it has read each peer once, it starts no install that it knows only from a peer or from its own past.
 */
import { PEER_NAMES, type PeerName } from '../../api/names.ts';
import { union } from '../../lib/collections.ts';
import { VOLUME_KINDS } from '../../api/cluster.ts';
import type { Ledger, Request } from '../store/ledger.ts';
import { endRequest, isRetirement } from './requests.ts';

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
  /** The peer's records and PXEs have all been taken in. */
  lift(peer: PeerName): void;
  /** Someone on site wants this PXE's installed machines to boot its image under the policy Always. */
  exempt(pxe: string): void;
}

const exempted = ({ facts }: Ledger): string[] => facts.get('fence.exempt')?.split('\n') ?? [];

export const isExempt = (ledger: Ledger, pxe: string): boolean => exempted(ledger).includes(pxe);

const isAskedByHand = (request: Request): boolean =>
  isRetirement(request) || (request.kind === 'Restart' && request.renews === undefined);

export function createFences(ledger: Ledger, peers: readonly PeerName[]): Fences {
  const { facts, boxes, requests, operations } = ledger;
  const causeAt = (peer: PeerName): FenceCause | undefined =>
    facts.get(`fence.${peer}`) as FenceCause | undefined;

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
      ledger.transaction(() => {
        for (const peer of PEER_NAMES) facts.set(`fence.${peer}`, cause);
        facts.set('fence.exempt', undefined);
        // Volumes may have been bound since.
        for (const kind of VOLUME_KINDS) facts.set(`listed.${kind}`, undefined);
        // Nobody is there to repeat a retirement or a restart, so those wait for a confirmation too.
        const isFailover = cause === 'takeOver' && facts.get('servedBy') !== undefined;
        for (const request of requests.all()) {
          if (request.kind === 'Upgrade')
            requests.put({ ...request, inherited: 'backup', command: undefined });
          else if (isFailover && isAskedByHand(request))
            requests.put({ ...request, inherited: 'backup', confirmed: undefined });
          else if (request.kind !== 'Install') endRequest(ledger, request);
          else requests.put({ ...request, inherited: 'backup', command: undefined, confirmed: undefined });
        }
        // What was under way has ended since, one way or another. Its cordon is lifted when the Nodes are listed.
        for (const { box, halt } of operations.all()) if (!halt) operations.delete(box);
        for (const { system, ...box } of boxes.all()) {
          const grant = system?.grant && { ...system.grant, attempts: 0 };
          if (system) boxes.put({ ...box, system: { ...system, grant, isBroken: undefined } });
        }
      }),
    lift: (peer) => facts.set(`fence.${peer}`, undefined),
    exempt: (pxe) => facts.set('fence.exempt', union(exempted(ledger), [pxe]).join('\n')),
  };
}
