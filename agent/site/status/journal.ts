/** `pxelet logs`: the end of a node's journal or of the agent's log, with every Secret that the site knows cut. */
import { redact, type Secrets } from '../../api/plan.ts';
import { logTail } from '../../lib/log-tail.ts';
import type { Listed } from '../boxes/machine-index.ts';
import { getField } from '../merge/fields.ts';
import { hideTokens } from '../plan/render/paths.ts';
import type { Site } from '../site.ts';

type Source = Pick<Site, 'store' | 'machines' | 'signal'>;

/** k3s's own form of a token. Its password may be one that the site has never had. */
const K3S_TOKEN = /K10[0-9a-f]{64}::\S+/g;

/** A shorter piece of base64 would match by chance. */
const MIN_BASE64_LENGTH = 8;

const inJson = (value: string): string => JSON.stringify(value).slice(1, -1);

/** The characters that depend on the value alone, at each place that it may have in a longer text such as USER:PASSWORD. */
function withinBase64(value: string): string[] {
  const bytes = Buffer.from(value);
  return [0, 1, 2]
    .map((offset) =>
      Buffer.concat([Buffer.alloc(offset), bytes])
        .toString('base64')
        .slice(Math.ceil((offset * 4) / 3), Math.floor(((offset + bytes.length) * 4) / 3)),
    )
    .filter((piece) => piece.length >= MIN_BASE64_LENGTH);
}

/** As logs, URLs and headers quote it. A Secret that was read from a file often ends in a line break that its user drops. */
const spellingsOf = (stored: string): string[] =>
  [...new Set([stored, stored.trim()])].flatMap((value) => [
    value,
    inJson(value),
    inJson(inJson(value)),
    // Go's JSON, which k3s writes.
    inJson(value).replace(/[<>&]/g, (character) => `\\u00${character.charCodeAt(0).toString(16)}`),
    new URLSearchParams({ value }).toString().slice('value='.length),
    encodeURIComponent(value.replace(/\p{Surrogate}/gu, '')),
    ...withinBase64(value),
  ]);

function withoutSecrets({ store }: Source, text: string): string {
  // A last good plan may hold a value that has been rotated since.
  const planned = [...store.plans.current().values()].flatMap(({ plan }) => Object.values(plan.secrets));
  const stored = store.secrets.names().map((name) => store.secrets.get(name) ?? {});
  const values = [...planned, ...stored, store.secrets.formerValues()].flatMap((data) => Object.values(data));
  const spellings = [...new Set(values)].flatMap(spellingsOf);
  const secrets: Secrets = { all: Object.fromEntries([...new Set(spellings)].entries()) };
  return hideTokens(redact(text.replace(K3S_TOKEN, '[secret]'), secrets));
}

/** Undefined for the agent. The word `agent` names it too, unless a machine is called so. */
function machineNamed({ machines }: Source, name: string | undefined): Listed | undefined {
  const entry = name === undefined ? undefined : machines.index().listed.get(name);
  if (entry ?? (name === undefined || name === 'agent')) return entry;
  throw new Error(`there is no machine ${name}: "pxelet get machines" lists them`);
}

export async function journalOf(site: Source, name: string | undefined, lines: number): Promise<string> {
  const entry = machineNamed(site, name);
  const text = entry ? await site.machines.services.journalOf(entry, lines, site.signal) : logTail(lines);
  return withoutSecrets(site, text);
}

/** For the hub. The agent's log may quote any PXE's machines, so it needs the consent of all. */
export async function sharedJournalOf(
  site: Source,
  name: string | undefined,
  lines: number,
): Promise<string> {
  const entry = machineNamed(site, name);
  const closed = site.store.pxes
    .list()
    .filter((pxe) => !pxe.deleted && (!entry || pxe.name === entry.pxe))
    .find(({ spec }) => getField(spec, ['install', 'shareLogs']) !== true);
  if (closed)
    throw new Error(`logs leave the site only with install.shareLogs: set it in PXE ${closed.name}`);
  return journalOf(site, name, lines);
}
