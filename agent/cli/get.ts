import { Argument, type Command } from 'commander';
import { describeAdoption } from '../api/adoption.ts';
import { describeBox, summarizeDisks } from '../api/hardware.ts';
import { summaryOf, upToDateOf } from '../api/machine.ts';
import type { PxeStatus } from '../api/status.ts';
import type { Operations } from '../daemon/admin/operations.ts';
import { formatDuration } from '../lib/units.ts';
import { type Caller, callerOf } from './shared/client.ts';
import { examples, type Format, outputOption } from './shared/options.ts';
import {
  age,
  type Cell,
  print,
  printAs,
  printList,
  size,
  stateOf,
  table,
  time,
  warn,
} from './shared/output.ts';
import { percentOf } from './shared/progress.ts';

type Kind =
  | 'pxes'
  | 'machines'
  | 'discovered'
  | 'leases'
  | 'assets'
  | 'inventory'
  | 'conflicts'
  | 'secrets'
  | 'operations';
type Item<K extends Kind> = ReturnType<Operations[K]>[number];

const condition = ({ conditions }: PxeStatus, type: string): PxeStatus['conditions'][number] | undefined =>
  conditions.find((each) => each.type === type);

/** The first column is the one that a name on the command line selects by. */
const COLUMNS: { [K in Kind]: Record<string, (item: Item<K>) => Cell> } = {
  pxes: {
    NAME: ({ metadata }) => metadata.name,
    READY: ({ status }) => condition(status, 'Ready')?.status,
    SYNCED: ({ status }) => condition(status, 'Synced')?.status,
    MACHINES: ({ status }) => status.machines.total,
    FAILED: ({ status }) => status.machines.failed,
    STATUS: ({ status }) => condition(status, 'Ready')?.message,
  },
  machines: {
    NAME: ({ metadata }) => metadata.name,
    PXE: ({ spec }) => spec.pxe,
    MAC: ({ spec }) => spec.macs.join(','),
    ADDRESS: ({ spec }) => spec.address,
    STATE: ({ status }) => stateOf(status),
    'UP TO DATE': ({ status }) => upToDateOf(status)?.status,
    STATUS: ({ status }) => summaryOf(status)?.slice(0, 240),
  },
  discovered: {
    MAC: ({ mac }) => mac,
    UUID: ({ uuid }) => uuid,
    ARCH: ({ arch }) => arch,
    FIRMWARE: ({ firmware }) => firmware,
    INTERFACE: (machine) => machine.interface,
    'FIRST SEEN': ({ firstSeen }) => age(firstSeen),
    'LAST SEEN': ({ lastSeen }) => age(lastSeen),
    HARDWARE: ({ hardware }) => hardware && describeBox(hardware),
    DISKS: ({ hardware }) => hardware && summarizeDisks(hardware),
    STATUS: ({ mac, adoption }) => adoption && describeAdoption(mac, adoption),
  },
  leases: {
    ADDRESS: ({ address }) => address,
    MAC: ({ mac }) => mac,
    MACHINE: ({ machine }) => machine ?? undefined,
    'EXPIRES IN': ({ expiresAt }) =>
      expiresAt > Date.now() ? formatDuration(expiresAt - Date.now()) : 'expired',
  },
  assets: {
    NAME: ({ name }) => name,
    SHA256: ({ sha256 }) => sha256?.slice(0, 12),
    SIZE: ({ totalBytes, size: bytes = totalBytes }) => (bytes === undefined ? undefined : size(bytes)),
    SOURCE: ({ source }) => source,
    STATE: (asset) =>
      asset.state === 'downloading'
        ? `downloading ${percentOf(asset)}%`
        : [asset.state, asset.reason].filter(Boolean).join(': '),
  },
  inventory: {
    PXE: ({ pxe }) => pxe,
    PEER: ({ peer }) => peer,
    KIND: ({ kind }) => kind,
    NAMESPACE: ({ namespace }) => namespace,
    NAME: ({ name }) => name,
  },
  conflicts: {
    PXE: ({ pxe }) => pxe,
    FIELD: ({ field }) => field,
    PEER: ({ peer }) => peer,
    'SITE VALUE': ({ siteValue }) => siteValue,
    'PEER VALUE': ({ peerValue }) => peerValue,
  },
  secrets: {
    NAME: ({ name }) => name,
    SOURCE: ({ source }) => source ?? 'missing',
    VERSION: ({ version }) => version,
  },
  operations: {
    MACHINE: ({ machine }) => machine,
    REQUEST: ({ request, cause }) => (cause ? `${request} (${cause})` : request),
    'ASKED BY': ({ by, user }) => (user ? `${user} (${by})` : by),
    ASKED: ({ askedAt }) => time(Date.parse(askedAt)),
    ENDED: ({ endedAt }) => endedAt && time(Date.parse(endedAt)),
    DISK: ({ disk }) => disk,
    OUTCOME: ({ outcome, reason }) => [outcome, reason].filter(Boolean).join(': '),
  },
};

export const KINDS = Object.keys(COLUMNS) as Kind[];

export function getCommand(parent: Command): void {
  parent
    .command('get')
    .description('list PXEs, machines, leases, assets or other resources')
    // For help and completion only: a kind has other spellings too.
    .addArgument(Object.assign(new Argument('<kind>', 'what to list'), { argChoices: KINDS }))
    .argument('[name]', 'only this one')
    .addOption(outputOption())
    .addHelpText(
      'after',
      examples(
        'pxelet get machines',
        'pxelet get pxe workers -o yaml',
        'pxelet get discovered -o json',
        'pxelet get operations node-1',
      ),
    )
    .action(
      async (typed: string, name: string | undefined, { output }: { output?: Format }, command: Command) => {
        const word = typed.toLowerCase().replace(/^pxe(?=machine)/, '');
        const kind = KINDS.find((known) => known === word || known === `${word}s`);
        if (!kind) throw new Error(`there is no kind "${typed}": use ${KINDS.join(', ')}`);
        await show(await callerOf(command), kind, name, output);
      },
    );
}

async function show(
  client: Caller,
  kind: Kind,
  name: string | undefined,
  output: Format | undefined,
): Promise<void> {
  const columns = COLUMNS[kind] as Record<string, (item: unknown) => Cell>;
  const rowOf = (item: unknown): Cell[] => Object.values(columns).map((cell) => cell(item));
  const all: unknown[] = await client.call(kind);
  const items = all.filter((item) => name === undefined || rowOf(item)[0] === name);
  if (name !== undefined && items.length === 0)
    throw new Error(`${name} was not found: "pxelet get ${kind}" lists the ${kind}`);

  // As with kubectl, a resource that is asked for by name comes without a list around it.
  const single = name !== undefined && (kind === 'pxes' || kind === 'machines');
  if (output && single) printAs(output, items[0]);
  else if (output) printList(output, items);
  else if (items.length) print(table([Object.keys(columns), ...items.map(rowOf)]));
  else warn(`No ${kind === 'discovered' ? 'discovered machines' : kind} found.`);
}
