import type { InstallRecord } from '../../api/machine.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Database } from './database.ts';
import type { Transactions } from './transactions.ts';

/** What a running install was given. It ends at `Ready`, or at its timeout. */
export interface Grant {
  token: string;
  /** The plan that it started with, and its name in that plan. */
  plan: number;
  machine: string;
  /** Its entry at the start. A further attempt is for the same box, unless that is now said to be installed. */
  macs: Mac[];
  installed: boolean;
  timeoutMs: number;
  attempts: number;
  /** The counter of its order. Absent in an install that format 6 started. */
  reinstall?: number;
  /** Whether its order replaces an earlier install, whose Node must then go. */
  replaces?: boolean;
  /** Under `spec.boot`: names the newest attempt's handover, until the timeline on disk tells how that ended. */
  handover?: string;
  /** Under `spec.image`: the disk of the newest attempt, and the boot of the installer that was told to write it. */
  target?: { boot: string; path: string; identity: string };
}

/** An install record, with the parts that never leave the site. */
export interface Install extends InstallRecord {
  name: string;
  /** Its tokens are derived from this. Absent if this store did not start the install. */
  seed?: string;
  grant?: Grant;
  /** For how long the agent has run since the install began. It is saved once a minute. */
  ranMs?: number;
  /** It had no Ready Node within `joinTimeout`. */
  neverJoined?: boolean;
}

export interface InstallStore {
  get(name: string): Install | undefined;
  all(): Iterable<Install>;
  withMac(mac: Mac): Install[];
  /** Those that have a grant. */
  running(): Install[];
  save(installs: Install[]): void;
  forget(install: Install): void;
  /** The UIDs of the forgotten records of a name, which a peer must not bring back. */
  forgotten(name: string): readonly string[];
  /** Rises with each change. */
  version(): number;
}

/** Reads come from memory: every DHCP packet asks. */
export function installStore(db: Database, transactions: Transactions): InstallStore {
  const byName = new Map<string, Install>();
  const byMac = new Map<Mac, Install[]>();
  const running = new Set<Install>();
  const forgotten = new Map<string, string[]>();
  let version = 0;

  function unindex(name: string): void {
    version++;
    const old = byName.get(name);
    if (!old) return;
    for (const mac of old.macs) byMac.set(mac, byMac.get(mac)?.filter((other) => other !== old) ?? []);
    running.delete(old);
    byName.delete(name);
  }

  function index(install: Install): void {
    unindex(install.name);
    byName.set(install.name, install);
    for (const mac of install.macs) byMac.set(mac, [...(byMac.get(mac) ?? []), install]);
    if (install.grant) running.add(install);
  }

  const markForgotten = (name: string, uid: string): unknown =>
    forgotten.set(name, [...(forgotten.get(name) ?? []), uid]);

  for (const record of db.prepare<[], string>('SELECT record FROM installs').pluck().all())
    index(JSON.parse(record) as Install);
  for (const row of db.prepare<[], [string, string]>('SELECT name, uid FROM forgotten').raw().all())
    markForgotten(...row);
  const upsert = db.prepare('INSERT OR REPLACE INTO installs VALUES (?, ?)');

  return {
    get: (name) => byName.get(name),
    all: () => byName.values(),
    withMac: (mac) => byMac.get(mac) ?? [],
    running: () => [...running],
    save(installs) {
      if (installs.length === 0) return;
      transactions.run(() => {
        for (const install of installs) {
          const old = byName.get(install.name);
          upsert.run(install.name, JSON.stringify(install));
          index(install);
          transactions.onRollback(() => (old ? index(old) : unindex(install.name)));
          transactions.announce('machines', install.name);
        }
      });
    },
    forget({ name, uid }) {
      db.transaction(() => {
        db.prepare('DELETE FROM installs WHERE name = ?').run(name);
        db.prepare('INSERT OR IGNORE INTO forgotten VALUES (?, ?)').run(name, uid);
      })();
      unindex(name);
      markForgotten(name, uid);
    },
    forgotten: (name) => forgotten.get(name) ?? [],
    version: () => version,
  };
}
