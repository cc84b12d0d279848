/** A real etcd member on a host of its own, and the calls that change a cluster's members. */
import { flagsOf } from './apiserver.ts';
import type { Host, Process } from './process.ts';
import { tool } from './tools.ts';

export interface Member {
  ID: string;
  /** Missing until it has started. */
  name?: string;
  peerURLs: string[];
  isLearner?: boolean;
}

export const peerUrl = (address: string) => `http://${address}:2380`;
export const clientUrl = (address: string) => `http://${address}:2379`;

/** Calls etcd's JSON gateway. */
export async function askEtcd(address: string, path: string, body: object = {}) {
  const response = await fetch(`${clientUrl(address)}/v3/${path}`, {
    method: 'POST',
    body: JSON.stringify(body),
    signal: AbortSignal.timeout(10_000),
  });
  if (!response.ok) throw new Error(`etcd at ${address} refuses ${path}: ${await response.text()}`);
  return (await response.json()) as { members: Member[]; member: Member };
}

export const listMembers = async (address: string) => (await askEtcd(address, 'cluster/member/list')).members;

/** With no `others` it founds a cluster. If `dataDir` has data, etcd ignores `others`. */
export function startMember(
  host: Host,
  address: string,
  name: string,
  dataDir: string,
  others: Member[],
): Process {
  const cluster = [
    ...others.map((member) => `${member.name}=${member.peerURLs[0]}`),
    `${name}=${peerUrl(address)}`,
  ];
  const flags = flagsOf({
    name,
    'data-dir': dataDir,
    'listen-client-urls': clientUrl(address),
    'advertise-client-urls': clientUrl(address),
    'listen-peer-urls': peerUrl(address),
    'initial-advertise-peer-urls': peerUrl(address),
    'initial-cluster': cluster.join(),
    'initial-cluster-state': others.length > 0 ? 'existing' : 'new',
    'initial-cluster-token': name,
    // The check would refuse a change that costs the quorum, and so hide that it was asked for.
    'strict-reconfig-check': false,
  });
  return host.start([tool('etcd'), ...flags]);
}
