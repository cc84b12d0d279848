/** Lets an agent on a server go on after its system has fallen back to an older pxelet, which cannot open a newer store. */
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { isDeepStrictEqual as same } from 'node:util';
import type { Config } from '../../api/config.ts';
import type { Clock } from '../../lib/clock.ts';
import { replaceFile } from '../../lib/durable-file.ts';
import { messageOf } from '../../lib/errors.ts';
import type { Log } from '../../lib/log.ts';
import { setAside, storePath } from '../store/files.ts';
import { STORE_VERSION } from '../store/migrations/index.ts';
import { formatOf, openSnapshot, readSnapshot } from '../store/snapshot.ts';
import { createStore, type Store } from '../store/store.ts';
import { countEdits } from './edit-counts.ts';
import { restore } from './restore.ts';

export const olderStorePath = (stateDir: string): string => join(stateDir, 'before-upgrade.db');

/**
 * Runs before the store is opened. An older store is copied, since opening it migrates it. A newer one is set aside, and
 * that copy is restored in its place. The peers then supply what has happened since.
 */
export function bridgeFormats(config: Config, clock: Clock, log: Log): void {
  const { stateDir } = config;
  const [snapshot, copy] = [readSnapshot(storePath(stateDir)), olderStorePath(stateDir)];
  const format = snapshot && formatOf(snapshot);
  if (!snapshot || !format || format === STORE_VERSION) return;
  if (format < STORE_VERSION) return replaceFile(copy, snapshot);

  const older = existsSync(copy) ? readSnapshot(copy) : undefined;
  const movedTo =
    older && formatOf(older) <= STORE_VERSION
      ? restore(config, copy, clock, false, (store) => carryEdits(snapshot, store, clock, log)).oldStore
      : setAside(stateDir, 'replaced', clock.now());
  log.warn({ format, movedTo }, 'the store is from a newer pxelet, so it was set aside');
}

/** An edit that was made on site during the trial may have reached no peer, and no peer has the leases. */
function carryEdits(snapshot: Buffer, store: Store, clock: Clock, log: Log): void {
  const [db, done] = [openSnapshot(snapshot), new AbortController()];
  try {
    const { pxes, secrets, leases, facts } = createStore(db, clock);
    // Numbered, the edits are merged if this agent then joins another as a standby.
    if (facts.get('servedBy')) countEdits(store, done.signal);
    for (const [key, value] of facts.all())
      if (/^(shares$|formerSecrets$|rivals\.)/.test(key)) store.facts.set(key, value);
    store.leases.write(
      leases.list(),
      store.leases.list().map(({ address }) => address),
    );
    for (const { name, spec, metadata, deleted } of pxes.list()) {
      const known = store.pxes.revisionOf(name) ?? 0;
      if (!pxes.history(name).some((one) => one.revision > known && one.source === 'site')) continue;
      if (!deleted) store.pxes.save(name, spec, 'site', metadata);
      else if (known) store.pxes.bury(name, spec, 'site');
    }
    for (const name of store.secrets.names()) {
      const [was, now] = [store.secrets, secrets].map((each) => each.originOf(name)?.source);
      const isGone = now === undefined || (now === 'hub' && was !== 'hub');
      // A store that was emptied during the trial lacks the Secret too, but has never had its values.
      const values = Object.values(store.secrets.get(name) ?? {});
      if (isGone && values.every((value) => secrets.formerValues().includes(value)))
        store.secrets.delete(name);
    }
    for (const name of secrets.names()) {
      const data = secrets.originOf(name)?.source === 'site' && secrets.get(name);
      if (data && !same(data, store.secrets.get(name))) store.secrets.saveLocal(name, data);
    }
  } catch (error) {
    log.error({ error: messageOf(error) }, 'cannot read the latest edits from the newer store');
  } finally {
    done.abort();
    db.close();
  }
}
