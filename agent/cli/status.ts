import type { Command } from 'commander';
import { WILL_BE_WIPED } from '../api/machine.ts';
import { sentenceOf } from '../api/verdict.ts';
import type { AgentStatus } from '../daemon/admin/snapshot.ts';
import { counted } from '../lib/words.ts';
import type { PeerView } from '../site/status/views.ts';
import type { ReportedStatus } from '../hub/remote/reads.ts';
import { callerOf } from './shared/client.ts';
import { examples, type Format, outputOption } from './shared/options.ts';
import {
  age,
  type Cell,
  describeCounts,
  describeMachineCounts,
  print,
  printAs,
  table,
  time,
} from './shared/output.ts';

export function statusCommand(parent: Command): void {
  parent
    .command('status')
    .description("show the site's health, networks, peers, PXEs and installs")
    .addOption(outputOption())
    .addHelpText(
      'after',
      examples('pxelet status', 'pxelet status -o json', 'pxelet status --site store-0042'),
    )
    .action(async ({ output }: { output?: Format }, command: Command) => {
      const status: AgentStatus | ReportedStatus = await (await callerOf(command)).call('status');
      if (output) printAs(output, status);
      else print(describe(status));
    });
}

const section = (title: string, rows: Cell[][], none: string): string =>
  `${title}:\n${table(rows.length ? rows : [[none]], '  ')}`;

function describeAgent(status: AgentStatus): string[] {
  const networks = status.networks.map(({ interface: name, subnet, dhcp, address }) => [
    name,
    subnet,
    `dhcp: ${dhcp}`,
    address ? `serving from ${address}` : 'not served',
  ]);
  return [
    `The agent is ${status.ready ? 'running' : 'not ready'}.\nVersion: ${status.version}`,
    section('Networks', networks, 'none is configured'),
    section('Peers', status.peers.flatMap(peerRows), 'none: the agent runs on its own store'),
  ];
}

const describeHeartbeat = ({ connected, version = 'unknown' }: ReportedStatus): string =>
  `${connected ? 'The agent is connected.' : 'The agent is away, and this is what it last reported.'}\nVersion: ${version}`;

function describeRequests({ requests }: AgentStatus): string {
  const rows = Object.entries(requests).flatMap(([protocol, outcomes]) =>
    describeCounts(outcomes) ? [[protocol, describeCounts(outcomes)]] : [],
  );
  return section('Requests', rows, 'none yet');
}

function describe(status: AgentStatus | ReportedStatus): string {
  const { title, concerns } = status.verdict;
  const verdict = concerns.flatMap((concern) => [
    `  ${sentenceOf(concern)}`,
    ...(concern.fix ? [`    -> ${concern.fix}`] : []),
  ]);
  const pxes = status.pxes.flatMap(({ name, machines, conditions, ...pxe }) => [
    [
      name,
      `${'revision' in pxe ? `revision ${String(pxe.revision)}, ` : ''}${counted(machines.total, 'machine')}${machines.total ? `: ${describeMachineCounts(machines)}` : ''}`,
    ],
    ...conditions
      .filter((each) => each.status === 'False')
      .map(({ type, message }) => ['', `not ${type}: ${message}`]),
  ]);
  const isOnSite = 'networks' in status;

  return [
    [`${title}.`, ...verdict].join('\n'),
    ...(isOnSite ? describeAgent(status) : [describeHeartbeat(status)]),
    section('PXEs', pxes, 'none yet: see "pxelet apply --help"'),
    section('Installs', installRows(status), 'none is requested'),
    ...(isOnSite ? [describeRequests(status)] : []),
    ...(status.discovered
      ? [`Unknown machines that asked to boot: ${status.discovered}. See "pxelet get discovered".`]
      : []),
  ].join('\n\n');
}

const MAX_INSTALLS = 20;

function installRows({ armed, heldBack }: AgentStatus | ReportedStatus): Cell[][] {
  const rows = [
    ...armed.map((machine) => [machine, WILL_BE_WIPED]),
    ...heldBack.map(({ machine, reason }) => [machine, `waits: ${reason}`]),
  ];
  const more = rows.length - MAX_INSTALLS;
  return [
    ...rows.slice(0, MAX_INSTALLS),
    ...(more > 0 ? [['', `and ${more} more: see "pxelet get machines"`]] : []),
  ];
}

function peerRows(peer: PeerView): Cell[][] {
  const details = [
    ...(peer.error ? [peer.error] : []),
    ...(peer.credentialExpiresAt
      ? [
          `credential ${peer.credentialExpiresAt > Date.now() ? 'expires' : 'expired'} ${time(peer.credentialExpiresAt)}`,
        ]
      : []),
    ...peer.waiting.map((what) => `waiting: ${what}`),
    ...peer.errors,
    ...peer.orphans.map((object) => `orphan, left alone: ${object}`),
  ];
  const where = [peer.server, `namespace ${peer.namespace}`].filter(Boolean).join(', ');
  return [
    [peer.name, `${peer.link} for ${age(peer.since)} (${where})`],
    ...details.map((detail) => ['', detail]),
  ];
}
