import { PEER_NAMES, type PeerName } from '../../api/names.ts';
import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

/** Install fences. A restored store may have missed installs, so its PXEs start none until each peer is read. */
export interface FenceStore {
  peers(pxe: string): PeerName[];
  fenceAll(): void;
  release(pxe: string, peer: PeerName): void;
}

export function fenceStore(db: Database, transactions: Transactions): FenceStore {
  const select = db.prepare<[string], PeerName>('SELECT peer FROM holds WHERE pxe = ?').pluck();
  return {
    peers: (pxe) => select.all(pxe),
    fenceAll: db.transaction(() => {
      for (const peer of PEER_NAMES)
        db.prepare('INSERT OR IGNORE INTO holds SELECT name, ? FROM pxes WHERE NOT deleted').run(peer);
    }),
    release(pxe, peer) {
      const { changes } = db.prepare('DELETE FROM holds WHERE pxe = ? AND peer = ?').run(pxe, peer);
      if (changes > 0) transactions.announce('pxes', pxe);
    },
  };
}
