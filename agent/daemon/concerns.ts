/** What is wrong with the agent itself and its host. It looks at no machine but the servers, so it is cheap to ask often. */
import { existsSync, statfsSync, type StatsFs } from 'node:fs';
import { dirname } from 'node:path';
import { describeAdoption } from '../api/adoption.ts';
import type { Network } from '../api/config.ts';
import type { Concern } from '../api/verdict.ts';
import { messageOf } from '../lib/errors.ts';
import { readInterface } from '../lib/linux/interfaces.ts';
import { formatSize } from '../lib/units.ts';
import { listed } from '../lib/words.ts';
import { stateOf } from '../netboot/links.ts';
import { spareBytesOf } from '../assets/blobs.ts';
import { describeSkew, SET_THE_CLOCK, skewOf } from '../site/boxes/clock-skew.ts';
import { isRevoked, type PeerState, REVOKED } from '../site/peer-state.ts';
import type { Site } from '../site/site.ts';
import { quorumConcerns } from '../site/status/quorum.ts';
import type { PartHealth } from './supervisor.ts';

export const NEEDED_TO_BOOT = ['dhcp', 'tftp', 'http'];

export function agentConcerns(site: Site, parts: PartHealth[]): Concern[] {
  const { config, leadership, machines, peers, store } = site;
  const holder = leadership.displacedBy('cluster');
  const isServed = (pxe: string): boolean => store.pxes.get(pxe)?.deleted === false;
  return [
    ...(holder ? [displaced(holder)] : []),
    ...networkConcerns(config().networks),
    ...parts.flatMap(partConcern),
    ...(machines.view.canRecord ? [] : [unwritable(config().stateDir)]),
    ...diskConcerns(config().stateDir),
    ...clockConcerns(site),
    ...(isRevoked(site) ? [REVOCATION] : []),
    ...adoptionConcerns(site),
    ...quorumConcerns(machines.view),
    ...[...peers.values()].flatMap((peer) => peerConcerns(peer, isServed)),
  ];
}

function clockConcerns({ peers, clock }: Site): Concern[] {
  const offsetMs = peers.get('hub')?.clockOffsetMs;
  const skewMs = offsetMs && skewOf(clock.now() - clock.monotonic() - offsetMs, undefined);
  if (!skewMs) return [];
  const summary = `the agent's clock is ${describeSkew(skewMs)} the hub's`;
  return [{ level: 'fault', check: 'clock', summary, fix: SET_THE_CLOCK }];
}

const REVOCATION: Concern = {
  level: 'fault',
  check: 'hub',
  summary: REVOKED,
  fix: 'enrol it again with "pxelet hub enroll", or take the hub out of its config',
};

/** A box in the installer reports every few seconds, so one that has been silent for this long is gone. */
const GONE_MS = 5 * 60_000;

function adoptionConcerns({ machines, clock }: Site): Concern[] {
  const waiting = machines.discovery
    .list()
    .flatMap(({ mac, adoption, lastSeen }) =>
      adoption && !adoption.confirmed && clock.now() - lastSeen < GONE_MS
        ? describeAdoption(mac, adoption)
        : [],
    );
  const summary = `${waiting.length} new ${waiting.length === 1 ? 'box waits' : 'boxes wait'} for a confirmation`;
  const fix = 'see "pxelet get discovered"';
  return waiting[0] ? [{ level: 'warning', check: 'machines', summary, detail: waiting[0], fix }] : [];
}

const TAKE_OVER = 'if that one is gone for good, run "pxelet setup --take-over"';

const displaced = (holder: string): Concern => ({
  level: 'outage',
  check: 'agent',
  summary: `this agent serves nothing, because the agent on ${holder} holds its namespace`,
  fix: TAKE_OVER,
});

const NO_NETWORK: Concern = {
  level: 'outage',
  check: 'interfaces',
  summary: 'the config has no network, so nothing is served',
  fix: 'run "pxelet setup --interface NAME"',
};

export function networkConcerns(networks: readonly Network[]): Concern[] {
  try {
    return networks.length > 0 ? networks.flatMap((network) => networkConcern(network) ?? []) : [NO_NETWORK];
  } catch (error) {
    // As when descriptors run out. The sockets that are open still serve.
    const [summary, fix] = ['the interfaces cannot be read', 'read "journalctl -u pxelet"'];
    return [{ level: 'fault', check: 'interfaces', summary, detail: messageOf(error), fix }];
  }
}

function networkConcern(network: Network): Concern | undefined {
  const found = readInterface(network.interface);
  const { link, problem } = stateOf(network, found);
  const about = { check: 'interfaces', subject: network.interface };
  if (link && !found?.carrier) {
    const fix = 'check its cable and its port on the switch';
    return { level: 'outage', ...about, summary: `${network.interface} has no carrier`, fix };
  }
  // It reads "what is wrong: what to do".
  const [summary, ...fix] = problem?.split(': ') ?? [];
  return summary ? { level: link ? 'fault' : 'outage', ...about, summary, fix: fix.join(': ') } : undefined;
}

function partConcern({ name, error }: PartHealth): Concern[] {
  const level = NEEDED_TO_BOOT.includes(name) ? 'outage' : 'fault';
  const fix = 'remove the cause; the agent keeps trying by itself';
  return error ? [{ level, check: 'agent', summary: `${name} fails`, detail: error, fix }] : [];
}

const unwritable = (stateDir: string): Concern => ({
  level: 'fault',
  check: 'store',
  summary: 'the store cannot be written, so no install starts',
  fix: `make room in ${stateDir} or make it writable, and restart the agent if this stays`,
});

/** Before the first start, the disk is that of the nearest folder that exists. */
export function diskOf(stateDir: string): StatsFs {
  return existsSync(stateDir) ? statfsSync(stateDir) : diskOf(dirname(stateDir));
}

export function diskConcerns(folder: string): Concern[] {
  const disk = diskOf(folder);
  const concern: Concern = {
    level: 'fault',
    check: 'disk',
    summary: 'the disk is full',
    detail: `only ${formatSize(disk.bavail * disk.bsize)} is free for ${folder}, so downloads stop`,
    fix: 'free some space, or move stateDir and run "pxelet setup" again',
  };
  return spareBytesOf(disk) < 0 ? [concern] : [];
}

function peerConcerns(peer: PeerState, isServed: (pxe: string) => boolean): Concern[] {
  const { name: check, link, error, syncErrors, applyErrors } = peer;
  const who = check === 'hub' ? 'the hub' : 'k3s';
  const fix = `check ${check === 'hub' ? 'the uplink' : '"systemctl status k3s"'}; machines boot meanwhile`;
  if (link === 'displaced' && check === 'hub') {
    const summary = 'another agent holds this site at the hub';
    return [{ level: 'fault', check, summary, detail: error, fix: TAKE_OVER }];
  }
  // A site works without its uplink, so that is only a warning.
  if (link === 'unreachable') {
    const level = check === 'hub' ? 'warning' : 'fault';
    return [{ level, check, summary: `no link to ${who}`, detail: error, fix }];
  }
  // A PXE that is served reports its objects' errors in its condition Ready.
  const refusals = [...syncErrors, ...[...applyErrors].filter(([pxe]) => !isServed(pxe))];
  const detail = listed(refusals.map(([pxe, errors]) => `${pxe}: ${[errors].flat()[0]}`));
  const summary = `${who} refuses a write`;
  return detail
    ? [{ level: 'fault', check: 'pxes', summary, detail, fix: `see "pxelet doctor ${check}"` }]
    : [];
}
