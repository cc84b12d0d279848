/** The line that each install leaves on its disk. It outlasts every record that the site could lose. */
import * as z from 'zod';
import { STAMP_PREFIX } from '../../api/image.ts';
import { LIMITS } from '../../api/limits.ts';
import { installRecord, timestamp } from '../../api/machine.ts';
import { reinstallCounter } from '../../api/pxe.ts';
import { dnsName, mac } from '../../api/values.ts';
import { type Mac, sharesMac } from '../../lib/mac.ts';
import type { Box, Ledger, System } from '../store/ledger.ts';
import type { BoxRecord } from './records.ts';

/** Not strict, so that a later version may add to it. */
const stamp = z.object({
  machine: dnsName,
  macs: z.array(mac).max(LIMITS.macsPerRecord),
  reinstall: reinstallCounter,
  image: z.string().regex(/^\w{1,64}$/),
  /** Of the install record. */
  uid: z.string().max(64),
  serial: z.int().min(0),
  startedAt: timestamp,
  /** False from before the image's first byte until after the last file. */
  finished: z.boolean(),
  // Release 0.1.0 wrote none of the rest.
  site: z.string().max(64).optional(),
  ended: z.array(z.string().max(64)).max(LIMITS.endedRequests).optional(),
  ...installRecord.pick({ upgrade: true, role: true, founded: true, layout: true }).shape,
});

export type Stamp = z.output<typeof stamp>;

export function formatStamp({ machine, macs, system, ended }: Box, site: string, finished: boolean): string {
  const own = { machine: system?.hostname ?? machine, macs: macs.slice(0, LIMITS.macsPerRecord) };
  // Only the keys of the schema are written.
  return (
    STAMP_PREFIX + JSON.stringify({ ...system, ...own, finished, site, ended }, Object.keys(stamp.shape))
  );
}

export function parseStamp(line: string): Stamp | 'unreadable' | undefined {
  if (!line.startsWith(STAMP_PREFIX)) return undefined;
  try {
    return stamp.parse(JSON.parse(line.slice(STAMP_PREFIX.length)));
  } catch {
    return 'unreadable';
  }
}

/** Whether the box's present install left the stamp. */
export const isStampOf = ({ system, macs }: Box, found: Stamp | undefined): boolean =>
  found !== undefined &&
  found.startedAt === system?.startedAt &&
  found.uid === system.uid &&
  sharesMac(found.macs, macs);

/** Whether this site left the stamp on this box. `nics` are those that the installer sees, and `sites` the site's ids. */
export function isOwnStamp(ledger: Ledger, box: Box, nics: Mac[], sites: string[], found: Stamp): boolean {
  if (!sharesMac(found.macs, [...box.macs, ...nics])) return false;
  if (found.uid === box.system?.uid) return true;
  const isForgotten = [box.machine, found.machine].some((name) =>
    ledger.forgotten.with(name).some(({ uid }) => uid === found.uid),
  );
  const isOthers = found.macs.some((nic) =>
    ledger.boxes.with(nic).some(({ id, system }) => system && id !== box.id),
  );
  // A stamp of release 0.1.0 names no site, so it must name the machine.
  const isNamed = box.system !== undefined || found.machine === box.machine;
  return !isForgotten && !isOthers && (found.site === undefined ? isNamed : sites.includes(found.site));
}

/** What a finished stamp says of its box. */
export function recordOfStamp(
  box: Box,
  { machine, macs, finished, site, ended, ...rest }: Stamp,
): BoxRecord & { system: System } {
  const system = { ...rest, hostname: machine, phase: 'Installed', attempts: 1 } as const;
  return { machine: box.machine, macs: box.macs, system, ended };
}
