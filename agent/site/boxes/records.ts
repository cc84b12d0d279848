/** What peers, old stores and stamps are told of a box, and how that is taken in again. Records merge by MAC. */
import * as z from 'zod';
import { LIMITS } from '../../api/limits.ts';
import { boxRecord, type InstallRecord, installRecord, type MachineStatus } from '../../api/machine.ts';
import { union } from '../../lib/collections.ts';
import { sharesMac } from '../../lib/mac.ts';
import { type Box, type Ledger, requestsOf, type System } from '../store/ledger.ts';
import { boxesWith, boxOf, formerBoxes, type Identity, newBox } from './identity.ts';

export type Records = Pick<MachineStatus, 'install' | 'box'>;

export type BoxRecord = Pick<Box, 'machine' | 'macs'> &
  Partial<Pick<Box, 'uuid' | 'system' | 'node' | 'declined' | 'restarted' | 'ended'>> & {
    /** It counts only for a box that is otherwise unknown. */
    isHearsay?: boolean;
  };

const shared = ({
  seed,
  sinceMs,
  grant,
  service,
  boot,
  neverJoined,
  isBroken,
  wasSkipped,
  imageBefore,
  mayBeUpgraded,
  rejoins,
  slots,
  ...system
}: System): System => system;

/** `install` is of the box that holds the machine's install, which is the old one while a replacement is awaited. */
export function recordsOf(ledger: Ledger, entry: Identity): Records {
  const box = boxOf(ledger, entry);
  const holder = box?.system ? box : formerBoxes(ledger, entry.name, box)[0];
  const replaced = ledger.boxes
    .with(entry.name)
    .filter((other) => other !== box && other !== holder && (other.system ?? other.declined) !== undefined);
  const formerUuids = replaced.flatMap(({ uuid }) => uuid ?? []);
  const { node, restarted, ended = [] } = box ?? {};
  // To a new store, an entry of which no install was asked would look like a new one.
  const isUnasked =
    box?.entry?.once && !box.system && !requestsOf(ledger, box).some(({ kind }) => kind === 'Install');
  const declined = box?.declined ?? (isUnasked ? box.entry?.reinstall : undefined);
  const isNotable = node ?? declined ?? (restarted || ended.length > 0 || undefined);
  return {
    install: holder?.system && {
      ...shared(holder.system),
      macs: union(...replaced.map(({ macs }) => macs), holder.macs).slice(-LIMITS.macsPerRecord),
      hardware: holder.macs,
      uuid: holder.formerUuid ?? holder.uuid,
      formerUuids: formerUuids.length ? formerUuids.slice(-LIMITS.macsPerRecord) : undefined,
      declined: holder.declined,
    },
    box: box && isNotable !== undefined ? { macs: box.macs, node, declined, restarted, ended } : undefined,
  };
}

/** The reverse of `recordsOf`. It also reads what the earlier releases wrote, which has no `box`. */
export function boxesIn(machine: string, { install, box }: Records): BoxRecord[] {
  const ofBox = box ? [{ machine, ...box }] : [];
  if (!install) return ofBox;
  const { macs, hardware, uuid, declined, formerUuids, ...rest } = install;
  // The name's earlier boxes are recorded only so that they do not count as new.
  const hearsay = { machine, declined: Math.max(rest.reinstall, declined ?? 0), isHearsay: true };
  const formerMacs = macs.filter((mac) => !hardware.includes(mac));
  return [
    { machine, macs: hardware, uuid, declined, system: { hostname: machine, ...rest } },
    ...formerMacs.map((mac, at) => ({ ...hearsay, macs: [mac], uuid: formerUuids?.[at] })),
    ...ofBox,
  ];
}

const SUCCESS = { Installing: 0, Failed: 0, Installed: 1, Ready: 2 };

/** Positive if `a` is the later record: by its counter, then its serial, then its phase. A box's record never goes back in this order. */
const compareSystems = (a: System, b: System): number =>
  a.reinstall - b.reinstall ||
  (a.serial ?? 0) - (b.serial ?? 0) ||
  SUCCESS[a.phase] - SUCCESS[b.phase] ||
  a.attempts - b.attempts ||
  Number(a.phase === 'Failed') - Number(b.phase === 'Failed');

const higher = (a: number | undefined, b: number | undefined): number | undefined =>
  a === undefined || b === undefined ? (a ?? b) : Math.max(a, b);

function laterSystem(
  own: System | undefined,
  theirs: System | undefined,
  fenced: boolean,
): System | undefined {
  if (!own || !theirs) return own ?? theirs;
  const wasPresumed = own.attempts === 0 && own.uid !== theirs.uid && (fenced || theirs.attempts > 0);
  if (wasPresumed) return theirs;
  const upgrade = higher(own.upgrade, theirs.upgrade);
  if (compareSystems(theirs, own) <= 0) return { ...own, upgrade };
  // The same install, so its tokens still hold. How many attempts are left is no longer certain.
  if (theirs.startedAt === own.startedAt) {
    const grant = own.grant && { ...own.grant, attempts: 0 };
    return { ...own, ...theirs, hostname: own.hostname, reason: theirs.reason, upgrade, grant };
  }
  // An install that is running here is the newer one, whatever the counters say. A restore ends its attempts.
  const isRunning = own.phase === 'Installing' && (own.grant?.attempts ?? 0) > 0;
  if (!isRunning) return { ...theirs, upgrade };
  const reinstall = Math.max(own.reinstall, theirs.reinstall);
  return { ...own, upgrade, reinstall, serial: (theirs.serial ?? 0) + 1 };
}

export const withEnded = (box: Box, ids: readonly string[]): Box => ({
  ...box,
  ended: union(box.ended, ids).slice(-LIMITS.endedRequests),
});

/** Takes in a record. Behind a fence, any system beats one that was only presumed. */
export function learnBox(ledger: Ledger, record: BoxRecord, fenced = false): void {
  const { boxes, forgotten } = ledger;
  const { machine, macs, system } = record;
  if (macs.length === 0 || forgotten.with(machine).some(({ uid }) => uid === system?.uid)) return;

  let [own] = boxesWith(ledger, macs);
  if (own && record.isHearsay) return;
  // NICs that were taken for this box's have had an install of their own.
  const isOtherInstall = system?.attempts && own?.system && own.system.uid !== system.uid;
  if (own && isOtherInstall && !sharesMac(macs, own.macs.slice(0, 1))) {
    boxes.put({ ...own, macs: own.macs.filter((mac) => !macs.includes(mac)) });
    own = undefined;
  }
  own ??= newBox({ name: machine, macs: [] });
  const later = laterSystem(own.system, system, fenced);
  const isOther = later?.startedAt !== own.system?.startedAt;
  boxes.put({
    ...withEnded(own, record.ended ?? []),
    macs: [...own.macs, ...macs.filter((mac) => boxes.with(mac).length === 0)],
    // A system that was only presumed has lent the box the UUID of a Node.
    uuid: isOther && own.system?.attempts === 0 ? record.uuid : (own.uuid ?? record.uuid),
    system: later,
    node: isOther ? undefined : (own.node ?? (record.node?.uid === later?.oldNode ? undefined : record.node)),
    declined: higher(own.declined, record.declined),
    restarted: higher(own.restarted, record.restarted),
  });
}

const storedBox = boxRecord.extend({
  machine: z.string(),
  uuid: z.string().optional(),
  system: installRecord.omit({ macs: true, hardware: true }).extend({ hostname: z.string() }).optional(),
});
const storedInstall = installRecord.extend({ name: z.string() });

/** What a row of another store says of a box, in any released format. Its tokens stay behind. */
export function boxesInRow(row: unknown): BoxRecord[] {
  const box = storedBox.safeParse(row).data;
  if (box) return (box.system ?? box.declined) === undefined ? [] : [box];
  const { name, ...install } = storedInstall.safeParse(row).data ?? {};
  return name === undefined ? [] : boxesIn(name, { install: install as InstallRecord });
}
