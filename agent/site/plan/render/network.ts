/** `spec.network`, as it is for one machine. */
import { ADDRESS, HOST, SUBNET, type ValueKind } from '../../../api/network.ts';
import { type Plan, PlanError } from '../../../api/plan.ts';
import type { Machine } from '../../../api/pxe.ts';
import type { Problem } from '../../../lib/input/problems.ts';
import { inSubnet, type Ipv4, ipv4ToNumber, type Subnet } from '../../../lib/ipv4.ts';
import { renderValue } from './template.ts';

export interface StaticAddress {
  address: Ipv4;
  prefix: number;
  router?: Ipv4;
  dns: Ipv4[];
}

export interface MachineNetwork {
  /** Absent: it uses DHCP. */
  fixed?: StaticAddress;
  ntp: string[];
  vlan?: number;
}

function isHost(address: Ipv4, subnet: Subnet): boolean {
  const offset = ipv4ToNumber(address) - ipv4ToNumber(subnet.address);
  // RFC 3021: a /31 has no network and no broadcast address.
  const isEdge = subnet.prefix < 31 && (offset === 0 || offset === 2 ** (32 - subnet.prefix) - 1);
  return inSubnet(address, subnet) && !isEdge;
}

/** Throws a `PlanError` if a template fails, or if the address or the router does not fit the subnet. */
export function networkOf(plan: Plan, { address, vars }: Pick<Machine, 'address' | 'vars'>): MachineNetwork {
  const { network } = plan.spec;
  if (!network) return { ntp: [] };
  const scope = { site: plan.site, vars: { ...plan.spec.vars, ...vars } };
  const value = <T>(kind: ValueKind<T>, source: string, ...path: Problem['path']): T =>
    renderValue(plan, ['spec', 'network', ...path], source, scope, kind);
  const shared = { ntp: network.ntp.map((one, at) => value(HOST, one, 'ntp', at)), vlan: network.vlan };
  if (!network.subnet || !address) return shared;

  const subnet = value(SUBNET, network.subnet, 'subnet');
  const router = network.router ? value(ADDRESS, network.router, 'router') : undefined;
  const dns = network.dns.map((one, at) => value(ADDRESS, one, 'dns', at));
  function refuse(key: string, message: string): never {
    throw new PlanError({ path: ['spec', 'network', key], message });
  }
  const name = `${subnet.address}/${subnet.prefix}`;
  if (router && !isHost(router, subnet)) refuse('router', `${router} is not a host address in ${name}`);
  if (!isHost(address, subnet)) refuse('subnet', `the address ${address} is not a host address in ${name}`);
  if (address === router) refuse('router', `${router} is also a machine's address`);
  return { ...shared, fixed: { address, prefix: subnet.prefix, router, dns } };
}
