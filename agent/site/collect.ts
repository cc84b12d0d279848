import { LIMITS } from '../api/limits.ts';
import type { PeerName } from '../api/names.ts';
import type { AssetSource } from '../api/asset.ts';
import type { Assets } from './assets/assets.ts';
import type { Store } from './store/store.ts';

/** Drops the old tombstones, the plans and the assets that nothing needs any more. */
export async function collect(store: Store, assets: Assets, peers: PeerName[]): Promise<void> {
  const owners = new Set(peers.flatMap((peer) => store.inventory[peer].owners()));
  for (const name of store.pxes.tombstones().slice(0, -LIMITS.tombstones)) {
    const revision = store.pxes.revisionOf(name);
    const confirmed = peers.every((peer) => store.sync[peer].state(name).revision === revision);
    if (confirmed && !owners.has(name)) store.pxes.purge(name);
  }
  await assets.retain({
    sources: store.pxes
      .list()
      .flatMap(({ deleted, spec }) => (deleted ? [] : sourcesIn([spec.boot, spec.assets]))),
    assets: store.plans.collect(store.installs.running().flatMap(({ grant }) => grant?.plan ?? [])),
  });
}

/** Read from the raw spec, so that a typo elsewhere in it does not throw away a download that has taken days. */
function sourcesIn(value: unknown): AssetSource[] {
  if (typeof value !== 'object' || value === null) return [];
  const { path, url, sha256 } = value as Record<string, unknown>;
  if (typeof url === 'string' && typeof sha256 === 'string') return [{ url, sha256: sha256.toLowerCase() }];
  return typeof path === 'string' ? [{ path }] : Object.values(value).flatMap(sourcesIn);
}
