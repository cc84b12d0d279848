import { PEER_NAMES, type PeerName } from '../../api/names.ts';
import type { Database } from './database.ts';

/** A restored store may have missed installs. Its PXEs start none until the peers have been heard. */
export interface HoldStore {
  peers(pxe: string): PeerName[];
  holdAll(): void;
  /** Returns whether there was a hold. */
  release(pxe: string, peer: PeerName): boolean;
}

export function holdStore(db: Database): HoldStore {
  const select = db.prepare<[string], PeerName>('SELECT peer FROM holds WHERE pxe = ?').pluck();
  return {
    peers: (pxe) => select.all(pxe),
    holdAll: db.transaction(() => {
      for (const peer of PEER_NAMES)
        db.prepare('INSERT OR IGNORE INTO holds SELECT name, ? FROM pxes WHERE NOT deleted').run(peer);
    }),
    release: (pxe, peer) =>
      db.prepare('DELETE FROM holds WHERE pxe = ? AND peer = ?').run(pxe, peer).changes > 0,
  };
}
