/** Reads what the node service reports: see `report` in installer/node.sh. */
import { X509Certificate } from 'node:crypto';
import type { Firmware } from '../../api/platform.ts';
import type { ServiceSigns } from '../boxes/view.ts';
import { parseLabel } from '../plan/settings.ts';
import type { Slots, System } from '../store/ledger.ts';
import { BadReport, numberOf, printable, readLines, type Section, textOf, valuesOf } from './report.ts';
import { isOwnStep } from './write.ts';

export interface NodeReport extends ServiceSigns {
  firmware: Firmware;
  clockMs?: number;
  /** A time server keeps its clock. */
  isSynced: boolean;
  /** k3s's certificates, in base64. */
  certificates: string[];
  slots?: Slots;
  slotBytes: number;
  failed?: System['failed'];
  /** The end of the failed attempt's log. */
  log: string[];
}

/** What can be said of a failure without quoting the machine: the scripts' own words, and the kernel's. */
export const KNOWN_CAUSE =
  /the (image is corrupt|disk cannot be written|disk reads back wrong data) at \d{1,7} MiB|does not match its digest|(I\/O|Input\/output) error|No space left|Read-only file system/;

const FALLBACKS: Partial<Record<string, string>> = {
  interrupted: 'it lost power, or did not shut down, before its new system was to start',
  silent:
    'its new system never started a service: its kernel panicked or found no root file system, or it lost power',
  restarted: 'it restarted or lost power during its trial',
  emergency: 'its new system went into emergency mode',
  offline: 'its new system had no network',
  unreached: 'its new system had a network, but could not reach the agent',
  uncommitted: 'its new system reached the agent, but was not in service within install.joinTimeout',
  agentless: 'the pxelet agent of its new system did not start',
  cancelled: 'its upgrade was cancelled',
};

/** The agent's own reasons, which it gave the node as a step `fail`, begin with this. */
export const REFUSAL = 'refused: ';

function readFailure(attempt: string, note: string): Pick<NodeReport, 'failed' | 'log'> {
  const [first = '', ...log] = note
    .trimEnd()
    .split('\n')
    .map((line) => printable(line, 400));
  const fallback = FALLBACKS[first];
  if (fallback)
    return { failed: { attempt, reason: `it is back on its old system: ${fallback}`, wasTried: true }, log };
  const [last = '', doing] = [log.at(-1), first.replace(/^stage /, '')];
  const cause = last.startsWith(REFUSAL) ? last.slice(REFUSAL.length) : KNOWN_CAUSE.exec(last)?.[0];
  const step = first === 'switch' ? 'preparing its trial' : isOwnStep(doing) ? doing : 'staging';
  const reason = last.startsWith(REFUSAL)
    ? `${cause}`
    : `it failed while ${step}${cause ? `: ${cause}` : ''}`;
  return { failed: { attempt, reason, wasTried: false }, log };
}

/** Takes the Secrets out of a log, before its lines are cut short. */
type Hide = (log: string) => string;

function readSlots(lines: Section, hide: Hide): Pick<NodeReport, 'slots' | 'failed' | 'log'> {
  const state = (key: string): string => textOf(lines, `slots.${key}`);
  const [good, other] = state('good') === 'a' ? ['a', 'b'] : ['b', 'a'];
  const [current, spare] = [good, other].map((slot) => (parseLabel(state(slot)) ? state(slot) : undefined));
  if (!current) return { log: [] };
  if (state('state') !== 'ok') return { slots: { current, trial: spare }, log: [] };
  if (!state('failed')) return { slots: { current, spare }, log: [] };
  const note = Buffer.from(valuesOf(lines, 'failure')[0] ?? '', 'base64').toString();
  return { slots: { current }, ...readFailure(state('failed'), note.replace(/\n[^]*/, hide)) };
}

const MAX_CERTIFICATES = 8;

/** When the first of the certificates expires. A file that k3s is just writing cannot be read, and is left out. */
export function firstEndOf(certificates: string[]): number | undefined {
  const ends = certificates.flatMap((base64) => {
    try {
      return Date.parse(new X509Certificate(Buffer.from(base64, 'base64')).validTo) || [];
    } catch {
      return [];
    }
  });
  return ends.length > 0 ? Math.min(...ends) : undefined;
}

export function readNodeReport(body: string, hide: Hide): NodeReport {
  const lines = readLines(body);
  if (!textOf(lines, 'boot')) throw new BadReport('it names no boot');
  const [free = NaN, total = NaN] = textOf(lines, 'free').split('/').map(Number);
  return {
    boot: textOf(lines, 'boot'),
    staging: textOf(lines, 'staging') || undefined,
    isUp: textOf(lines, 'up') === '1',
    freePercent: total > 0 && free <= total ? Math.floor((free / total) * 10) * 10 : undefined,
    firmware: textOf(lines, 'efi') === '1' ? 'uefi' : 'bios',
    clockMs: textOf(lines, 'clock') ? numberOf(lines, 'clock') * 1000 : undefined,
    isSynced: textOf(lines, 'synced') !== '0',
    certificates: valuesOf(lines, 'certificate').slice(0, MAX_CERTIFICATES),
    slotBytes: numberOf(lines, 'slots.size') * 2 ** 20,
    ...readSlots(lines, hide),
  };
}
