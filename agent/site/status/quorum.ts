/** Tells a lost quorum from other reasons why k3s does not answer. k3s cannot say so itself. */
import type { Concern } from '../../api/verdict.ts';
import { listed } from '../../lib/words.ts';
import { liveNodeOf } from '../boxes/health.ts';
import type { View } from '../boxes/view.ts';
import { isMember, serverSeats } from '../operations/servers.ts';
import { isSilent } from '../operations/warnings.ts';

export function quorumConcerns(view: View): Concern[] {
  if (view.cluster !== 'away') return [];
  const members = view.ledger.nodes.all().filter(isMember).length;
  const silent = serverSeats(view).flatMap((seat) =>
    isMember(liveNodeOf(view, seat)) && isSilent(view, seat) ? seat.active.machine.name : [],
  );
  if (members < 2 || members - silent.length > members / 2) return [];
  const share = `${silent.length} of its ${members} servers ${silent.length === 1 ? 'is' : 'are'} silent`;
  return [
    {
      ...{ level: 'fault', check: 'cluster' },
      summary: `k3s has probably lost its quorum: ${share} (${listed(silent.sort())})`,
      fix: 'switch those servers on, and check their cables',
    },
  ];
}
