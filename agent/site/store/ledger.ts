/**
 * The ledger: the boxes, what is asked of them, what is being done to them, and the cluster as last seen. It is all
 * that decides a wipe or a restart. It needs no database, so a preview can work on a copy.
 */
import type { KnownNode, KnownVolume, NodeMarks, NodeRef } from '../../api/cluster.ts';
import type { Hold, InstallOrder, InstallRecord, RestartStatus } from '../../api/machine.ts';
import type { Mac } from '../../lib/mac.ts';
import type { Database } from './database.ts';
import type { Fact, FactStore } from './facts.ts';
import { createTable, type Journal, type Schema, type Table } from './table.ts';
import type { Transactions } from './transactions.ts';

/** One piece of hardware. A machine's entry is a name for a box. */
export interface Box {
  id: string;
  /** The machine that lists it, or last did. */
  machine: string;
  /** Its NICs, in the order in which they became known. */
  macs: Mac[];
  uuid?: string;
  /** The UUID that it had when it was installed, if it has shown another since. */
  formerUuid?: string;
  /** Its entry at the last review. Absent while it is not listed. */
  entry?: SeenEntry;
  system?: System;
  node?: NodeRef;
  /** The highest value of `reinstall` that came to it unasked. */
  declined?: number;
  /** The highest value of `restart` that has been dealt with. */
  restarted?: number;
  /** The end of the certificates that it was last restarted for. */
  renewed?: number;
  /** The ids of its last requests that are done or cancelled. */
  ended: string[];
  /** The installed box that its NICs were once taken to belong to. */
  splitFrom?: string;
  /** From its old Node, until the new one has them. */
  marks?: NodeMarks;
  /** The power cycles since it was last healthy. */
  repairs?: number;
  /** `pxelet power off` has switched it off. */
  keptOff?: boolean;
}

export interface SeenEntry {
  pxe: string;
  macs: Mac[];
  /** False under the policy Always. */
  once: boolean;
  reinstall: number;
  upgrade: number;
  restart: number;
  /** The counters that were raised, but to a value that has been used. */
  inVain?: ('reinstall' | 'restart')[];
}

/** The install on a box's disk. The fields that this adds to an install record never leave the site. */
export interface System extends Omit<
  InstallRecord,
  'macs' | 'hardware' | 'uuid' | 'formerUuids' | 'declined'
> {
  hostname: string;
  /** Its tokens are derived from this. Absent if this store did not start the install. */
  seed?: string;
  /** When its install began, by the running clock. */
  sinceMs?: number;
  grant?: Grant;
  /** It has the node service, which has reported or has yet to. */
  service?: 'reported' | 'awaited';
  /** The boot that its node service has last reported from. It tells whose a Node is where UUIDs do not. */
  boot?: string;
  /** Of an install that is not done: it is known not to run. Otherwise it may have finished unseen. */
  isBroken?: boolean;
  /** Its installer never wrote, so the box has the system before it. */
  wasSkipped?: boolean;
  /** Under `spec.boot`: the image that the box keeps if its installer never arrives. */
  imageBefore?: string;
  /** A peer had an upgrade open for it, so only its node service can tell which system it has. */
  mayBeUpgraded?: boolean;
  /** The system before it was a node without `spec.k3s`, so this one is expected to be one too. */
  rejoins?: boolean;
  /** It did not come up within `joinTimeout`. */
  neverJoined?: boolean;
  /** Under the layout AB, as its node service has last reported them. */
  slots?: Slots;
}

/** The label of the whole system in each of a disk's slots. */
export interface Slots {
  /** The one that is committed. */
  current: string;
  spare?: string;
  /** The one that runs, and is not committed. */
  trial?: string;
}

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
  reinstall: number;
  /** The value of `upgrade` that asked for it, and whether that has been taken back since. */
  upgrade?: number;
  isWithdrawn?: boolean;
  /** Whether it replaces an earlier install, whose Node must then go. */
  replaces?: boolean;
  /** For a server: whether it founds the cluster. */
  founds?: boolean;
  /** Under `spec.boot`: names the newest attempt's handover, until the timeline on disk tells how that ended. */
  handover?: string;
  /** Under `spec.image`: the disk of the newest attempt, and the boot of the installer that was told to write it. */
  target?: { boot: string; path: string; identity: string };
  /** Under `spec.image`: the serial of the last finished stamp that the box had when this began, or 0. */
  stampedSerial?: number;
  /** Under failover: it began without the Lease, so it may go on without. */
  needsNoLease?: boolean;
}

interface Asked {
  id: string;
  box: string;
  machine: string;
  /** Where it was asked: `site`, `cluster`, `hub`, or `agent` for a repair. */
  by: string;
  at: string;
  /** This store did not see it asked, and has it from a peer or only from a backup. It may have ended since. */
  inherited?: 'peer' | 'backup';
  /** A command such as `reinstall` or `upgrade` asked for it, so no counter that is learnt later can have met it. */
  command?: boolean;
  /** The ids of the holds that `pxelet confirm` has lifted. */
  confirmed?: string[];
}

/** It gives up the box's system. The upgrade of a Plain machine is an `Install`, and `Erase` a `Retire` that erases too. */
export interface WipeRequest extends Asked, Omit<InstallOrder, keyof Asked> {
  kind: 'Install' | 'Retire' | 'Erase';
  /** How often the agent has restarted the box for it, since its last halt. */
  restarts?: number;
  /** A peer showed that an earlier store had it open. */
  wasOpen?: boolean;
  /** A peer's copy asked for it, and the site's own entry has not named its box yet. */
  proposed?: boolean;
  /** What the installer found against it, under this plan. With `isWhole`, the box has a system to go back to. */
  found?: { hold: Hold; plan: number; isWhole: boolean; isFailure?: boolean };
}

export interface RestartRequest extends Asked {
  kind: 'Restart' | 'Repair';
  restart: number;
  /** pxelet has asked for it, to renew k3s's certificates that end at this time. */
  renews?: number;
}

/** An upgrade in place. It stays open until its system is committed. */
export interface UpgradeRequest extends Asked {
  kind: 'Upgrade';
  upgrade: number;
}

/** One thing that someone has asked of one box. Only open requests are kept. */
export type Request = WipeRequest | UpgradeRequest | RestartRequest;

/** A request that is being carried out. A box has one at most. */
export interface Operation {
  box: string;
  machine: string;
  request: Pick<Request, 'id' | 'kind' | 'by' | 'at'> & { upgrade?: number };
  step: Exclude<RestartStatus['step'], 'stage'> | 'halted';
  /** When it came to its step: by the watched clock if it has a Node, else by the running clock. */
  sinceMs: number;
  /** The agent drains and restarts the box. Otherwise someone else boots it. */
  managed: boolean;
  /** It takes a system out of service. */
  takesDown: boolean;
  /** The Node that it drains or removes, and the boot that this Node was in. */
  node?: NodeRef & { bootId?: string };
  /** How often the box may have been told to restart, and whether its power control has taken the last of those. */
  sent: number;
  taken?: boolean;
  /** The value of `restart` that it has used up by that. */
  restart?: number;
  /** Its request was cancelled after that, so the order is not repeated. */
  isCalledOff?: boolean;
  /** Why its power control did not take the request for a network boot. */
  noNetboot?: string;
  /** The boot that the node service was in, and whether it is the service that restarts the box. */
  service?: { boot: string; restarts: boolean };
  /** Of an upgrade in place: its Node was the only one, and so was not drained. */
  wasAlone?: boolean;
  /** Of a retirement: the MACs that it was asked for. */
  macs?: Mac[];
  /** Why it was given up, and the ids of the requests that the box had then. */
  halt?: { reason: string; requests: string; isDown?: boolean };
}

interface Rows {
  boxes: Box;
  requests: Request;
  operations: Operation;
  nodes: KnownNode;
  volumes: KnownVolume;
  /** The old Nodes of installs that have begun. */
  removals: NodeRef;
  /** The systems that `pxelet forget` has dropped, which a peer must not bring back. */
  forgotten: { machine: string; uid: string };
}
type Name = keyof Rows;

/** The last two groups of a UUID, which are the same in either byte order. */
export const uuidTerm = (uuid: string): string => `uuid ${uuid.slice(-17)}`;

export const requestsOf = ({ requests }: Ledger, { id }: Box): readonly Request[] =>
  requests.with(`box ${id}`);

const SCHEMAS: { [N in Name]: Schema<Rows[N]> } = {
  boxes: {
    key: ({ id }) => id,
    terms: ({ machine, macs, system, uuid, formerUuid }) => [
      ...[machine, ...macs, ...(system ? [`host ${system.hostname}`] : [])],
      ...[system && uuid, formerUuid].flatMap((each) => (each ? uuidTerm(each) : [])),
    ],
  },
  requests: { key: ({ id }) => id, terms: ({ box, machine }) => [`box ${box}`, machine] },
  operations: { key: ({ box }) => box },
  nodes: { key: ({ name }) => name },
  volumes: { key: ({ kind, name }) => `${kind} ${name}`, terms: ({ node, of }) => [node, `of ${of}`] },
  removals: { key: ({ uid }) => uid },
  forgotten: { key: ({ machine, uid }) => `${machine} ${uid}`, terms: ({ machine }) => [machine] },
};

type Tables = { [N in Name]: Table<Rows[N]> };

export interface Ledger extends Tables {
  facts: FactStore;
  /** Rises with each change of a table. */
  version(): number;
  /** One commit. */
  transaction: <T>(work: () => T) => T;
}

function createLedger(
  open: <N extends Name>(name: N) => { rows: Iterable<Rows[N]>; journal?: Journal<Rows[N]> },
  rest: Pick<Ledger, 'facts' | 'transaction'>,
): Ledger {
  let version = 0;
  function table<N extends Name>(name: N): Table<Rows[N]> {
    const { rows, journal } = open(name);
    return createTable(SCHEMAS[name], rows, (key, old, row, undo) => {
      journal?.(key, old, row, () => (version++, undo()));
      version++;
    });
  }
  const tables = Object.fromEntries((Object.keys(SCHEMAS) as Name[]).map((name) => [name, table(name)]));
  return { ...(tables as Tables), ...rest, version: () => version };
}

/** A ledger in memory alone: empty, or a copy of another. */
export function scratchLedger(from?: Ledger): Ledger {
  const known = new Map<Fact, string | undefined>(from?.facts.all());
  const facts: FactStore = {
    get: (key) => known.get(key),
    set: (key, value) => void known.set(key, value),
    all: () => known,
  };
  const tables: Partial<Tables> = from ?? {};
  return createLedger((name) => ({ rows: tables[name]?.all() ?? [] }), {
    facts,
    transaction: (work) => work(),
  });
}

const machineOf = (row: Rows[Name]): string =>
  'machine' in row ? row.machine : 'node' in row ? row.node : row.name;

export const readRows = <N extends Name>(db: Database, name: N): Rows[N][] =>
  db
    .prepare<[], string>(`SELECT body FROM ${name}`)
    .pluck()
    .all()
    .map((body) => JSON.parse(body) as Rows[N]);

export function storedLedger(db: Database, transactions: Transactions, facts: FactStore): Ledger {
  function open<N extends Name>(name: N): { rows: Rows[N][]; journal: Journal<Rows[N]> } {
    const upsert = db.prepare(`INSERT OR REPLACE INTO ${name} VALUES (?, ?)`);
    const remove = db.prepare(`DELETE FROM ${name} WHERE key = ?`);
    return {
      rows: readRows(db, name),
      journal(key, old, row, undo) {
        // Listeners run at the commit, and must find the change made.
        if (!db.inTransaction) throw new Error('the ledger is changed outside a commit');
        if (row) upsert.run(key, JSON.stringify(row));
        else remove.run(key);
        transactions.onRollback(undo);
        for (const each of [old, row]) if (each) transactions.announce('machines', machineOf(each));
      },
    };
  }
  return createLedger(open, { facts, transaction: transactions.run });
}
