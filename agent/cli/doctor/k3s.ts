/** Whether a machine that has been installed can start k3s, and reach its server. */
import { networkInterfaces } from 'node:os';
import type { Link } from '../../api/link.ts';
import type { KubeClient } from '../../kube/client.ts';
import { inSubnet, type Ipv4, parseIpv4 } from '../../lib/ipv4.ts';
import { fault, type Finding, linksOf, ok, orOk, type Subject, validPxesOf, warning } from './check.ts';

const NOT_ON_THE_WIRE = /^(localhost|127\..*|0\.0\.0\.0|\[::1?\])$/;
const SERVER_LABEL = 'node-role.kubernetes.io/control-plane';

const isServed = (address: Ipv4, links: Link[]): boolean =>
  links.some((link) => address === link.address || inSubnet(address, link.subnet));

const interfaceWith = (address: Ipv4): string | undefined =>
  Object.entries(networkInterfaces()).find(([, own]) => own?.some((one) => one.address === address))?.[0];

/** The host of each PXE's `k3s.server`, unless a template or the site gives it. */
async function serversOf(subject: Subject): Promise<{ pxe: string; host?: string }[]> {
  return (await validPxesOf(subject)).flatMap(({ name, spec: { k3s } }) =>
    k3s
      ? {
          pxe: name,
          host: !k3s.server || k3s.server.includes('{') ? undefined : new URL(k3s.server).hostname,
        }
      : [],
  );
}

function checkServer(pxe: string, host: string, links: Link[]): Finding | undefined {
  const what = `the k3s server of PXE ${pxe} is ${host}`;
  const fix = `set spec.k3s.server to the server's address on the machines' network`;
  if (NOT_ON_THE_WIRE.test(host)) return fault(`${what}, which on a machine is that machine itself`, fix);
  const address = parseIpv4(host);
  if (address) {
    const uplink = !isServed(address, links) && interfaceWith(address);
    return uplink
      ? warning(`${what}, this host's address on ${uplink}, where no machines are served`, fix)
      : undefined;
  }
  const nameless = links.find(({ network }) => network.dhcp === 'server' && network.dns.length === 0);
  return (
    nameless &&
    warning(
      `${what}, and the leases on ${nameless.network.interface} name no DNS server`,
      `set that network's "dns", or ${fix}`,
    )
  );
}

export async function checkK3s(subject: Subject): Promise<Finding[]> {
  const [servers, links] = [await serversOf(subject), linksOf(subject)];
  if (servers.length === 0) return [ok('no PXE joins k3s')];
  const routeless = links.filter(({ network }) => network.dhcp === 'server' && !network.router);
  return orOk(
    [
      ...servers.flatMap(({ pxe, host }) => (host && checkServer(pxe, host, links)) || []),
      ...routeless.map(({ network }) =>
        warning(
          `the leases on ${network.interface} name no router, and k3s does not start without a default route`,
          `set that network's "router", even if no router has that address`,
        ),
      ),
    ],
    'the config lets the machines reach their k3s server',
  );
}

/**
 * After its first request, a k3s agent goes to the addresses that the servers advertise. By default that is the
 * address on the default route, which on a box with two networks is the uplink's.
 */
export async function checkAdvertised(client: KubeClient, subject: Subject): Promise<Finding[]> {
  const [servers, links] = [await serversOf(subject), linksOf(subject)];
  if (servers.length === 0 || links.length === 0) return [];
  const { items } = await client.list({ apiVersion: 'v1', kind: 'Node', labelSelector: SERVER_LABEL });
  return items.flatMap(({ metadata, status }) => {
    const { addresses = [] } = (status ?? {}) as { addresses?: { type: string; address: string }[] };
    const [address] = addresses.flatMap((one) => (one.type === 'InternalIP' && parseIpv4(one.address)) || []);
    if (!address || isServed(address, links) || servers.some(({ host }) => host === address)) return [];
    return warning(
      `the k3s server ${metadata.name} advertises ${address}, which is outside the networks that the agent serves`,
      `unless the machines have a route there, set "node-ip" and "flannel-iface" in its /etc/rancher/k3s/config.yaml`,
    );
  });
}
