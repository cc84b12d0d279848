import { hostname } from 'node:os';
import * as z from 'zod';
import { inSubnet, parseSubnet } from '../lib/ipv4.ts';
import { PEER_NAMES, type PeerName } from './names.ts';
import { commandName } from './power.ts';
import { addressRange, cron, dnsLabel, durationMs, ipv4, subnet, timeWindow } from './values.ts';

const path = z.string().min(1);

const network = z
  .strictObject({
    interface: z
      .string()
      .refine(
        (text) => /^[^\s/:]{1,15}$/.test(text) || parseSubnet(text),
        'expected the name of a network interface, such as eth1',
      )
      .describe('The interface that reaches the machines: its name, or the subnet that its address is in.'),
    subnet: subnet.optional().describe("A network behind a DHCP relay. Default: the interface's own."),
    dhcp: z
      .enum(['proxy', 'server', 'none'])
      .default('proxy')
      .describe('proxy: another server gives the leases. server: pxelet does. none: TFTP and HTTP only.'),
    range: addressRange
      .optional()
      .describe(
        'The address pool, as FIRST-LAST. Without it, only machines that have an address in their PXE get a lease.',
      ),
    router: ipv4.optional().describe('The default gateway, for leases and templates.'),
    dns: z.array(ipv4).max(8).default([]).describe('Name servers, for leases and templates.'),
    ntp: z.array(ipv4).max(8).default([]).describe('Time servers, for leases.'),
    unknown: z
      .enum(['ignore', 'inspect'])
      .default('ignore')
      .describe('inspect: a box that no PXE lists boots the installer, only to report its hardware.'),
    sayNoIpv6Router: z
      .boolean()
      .default(false)
      .describe(
        'For a network with no IPv6 router: saves the 13 s that an older iPXE, or any iPXE under BIOS, waits for one. It needs CAP_NET_RAW.',
      ),
    leaseTime: durationMs.prefault('12h').describe('How long a lease lasts.'),
  })
  .superRefine(({ dhcp, range, subnet, unknown, sayNoIpv6Router }, context) => {
    const refuse = (key: string, message: string): void =>
      context.addIssue({ code: 'custom', path: [key], message });
    const NEEDS_DHCP = 'needs "dhcp: proxy" or "dhcp: server"';
    if (sayNoIpv6Router && (dhcp === 'none' || subnet))
      refuse('sayNoIpv6Router', `${NEEDS_DHCP}, on the interface's own subnet`);
    if (unknown === 'inspect' && dhcp === 'none') refuse('unknown', NEEDS_DHCP);
    if (range && dhcp !== 'server') refuse('range', 'a range needs "dhcp: server"');
    if (range && subnet && !(inSubnet(range.first, subnet) && inSubnet(range.last, subnet)))
      refuse('range', `lies outside ${subnet.address}/${subnet.prefix}`);
  })
  .transform(({ leaseTime, ...rest }) => ({ ...rest, leaseTimeMs: leaseTime }));

const networks = z.array(network).superRefine((list, context) => {
  const keys = list.map((entry) => JSON.stringify([entry.interface, entry.subnet]));
  keys.forEach((key, index) => {
    if (keys.indexOf(key) === index) return;
    context.addIssue({ code: 'custom', path: [index], message: `repeats networks[${keys.indexOf(key)}]` });
  });
});

export const listenAddress = z
  .string()
  .regex(/^(\[[\da-fA-F:]+\]|[\w.-]*):\d{1,5}$/, 'expected HOST:PORT, such as 127.0.0.1:8070')
  .transform((text) => {
    const colon = text.lastIndexOf(':');
    return {
      host: text.slice(0, colon).replace(/[[\]]/g, '') || '0.0.0.0',
      port: Number(text.slice(colon + 1)),
    };
  })
  .refine(({ port }) => port <= 65535, 'the port is above 65535');

const cluster = z
  .strictObject({
    kubeconfig: path.optional().describe('How to reach the local k3s. Without it, the agent runs alone.'),
    namespace: dnsLabel.default('pxelet').describe('The one namespace that this agent serves.'),
    allowKinds: z
      .array(z.string().regex(/^(\*|[A-Z]\w*(\.[a-z0-9.-]+)?)$/, 'expected Kind, Kind.group or "*"'))
      .default(['ConfigMap', 'Secret', 'Service'])
      .describe('The kinds that spec.manifests may hold, as Kind.group; "*" for all.'),
    allowNamespaces: z
      .array(z.union([z.literal('*'), dnsLabel]))
      .default([])
      .describe('Other namespaces that spec.manifests may write to; "*" for all.'),
    failover: z
      .boolean()
      .default(false)
      .describe(
        'Share the namespace with the agents on other servers. One is active, and the others stand by.',
      ),
    failoverPort: z
      .int()
      .min(1)
      .max(65535)
      .default(8071)
      .describe('The UDP and TCP port on which those agents reach each other, on their networks.'),
    resync: cron.default('*/10 * * * *').describe('When to check every object and path asset for drift.'),
  })
  .refine(({ failover, kubeconfig }) => !failover || kubeconfig, {
    path: ['failover'],
    message: 'needs cluster.kubeconfig, since k3s decides which agent is active',
  });

const hub = z.strictObject({
  kubeconfig: path.describe('How to reach the hub: a bootstrap file from "hub enroll", or any kubeconfig.'),
  site: dnsLabel.describe("This site's name, which is also its namespace at the hub."),
});

export const downloads = z.strictObject({
  window: timeWindow.optional().describe('When downloads may run. Default: any time.'),
  bytesPerSecond: z
    .int()
    .min(1)
    .optional()
    .describe('The rate limit for all downloads together. Default: no limit.'),
});

export const configSchema = z.strictObject({
  stateDir: path.default('/var/lib/pxelet').describe('Holds the store, the assets and the control socket.'),
  assetDirs: z
    .array(path)
    .default(['/srv/pxelet'])
    .describe("The only folders that an asset's path may name."),
  installerDir: path
    .optional()
    .describe(
      "Holds pxelet's installer. Default: a checkout's build/installer, or /usr/lib/pxelet-installer.",
    ),
  networks: networks
    .default([])
    .describe('The networks to serve. The agent never picks an interface itself.'),
  http: z
    .strictObject({
      port: z.int().min(1).max(65535).default(8069).describe('The port that machines fetch from.'),
    })
    .prefault({})
    .describe('The HTTP boot service.'),
  admin: z
    .strictObject({ listen: listenAddress.prefault('127.0.0.1:8070').describe('HOST:PORT to listen on.') })
    .prefault({})
    .describe('The read-only port: /healthz, /readyz, /metrics and the status page.'),
  cluster: cluster.prefault({}).describe('The local k3s.'),
  hub: hub.optional().describe('The hub, if the site has one.'),
  downloads: downloads.prefault({}).describe('How assets are fetched by URL.'),
  power: z
    .strictObject({
      commands: z
        .record(commandName, z.string().regex(/^\//, 'expected the absolute path of a program'))
        .default({})
        .describe('The programs that an address command://NAME/ARGUMENT may run, by NAME.'),
    })
    .prefault({})
    .describe('Power control for machines.'),
  logLevel: z
    .enum(['debug', 'info', 'warn', 'error'])
    .default('info')
    .describe('The lowest level that is logged.'),
});

export type Config = z.output<typeof configSchema> & {
  /** Under failover: what the agents call their site, which the store records. */
  sharedName?: string;
};
export type Network = Config['networks'][number];

/** A file for this site may name either: one that was saved from the hub has the site's name. */
export function ownNamespaces({ cluster, hub }: Config): string[] {
  return hub ? [cluster.namespace, hub.site] : [cluster.namespace];
}

export function configuredPeers({ cluster, hub }: Config): PeerName[] {
  return PEER_NAMES.filter((peer) => (peer === 'hub' ? hub : cluster.kubeconfig));
}

/** What templates see as `{{ site }}`: the site's name at its hub, or else the host's. */
export const siteName = ({ hub, sharedName }: Config): string =>
  hub?.site ?? sharedName ?? hostname().toLowerCase().replace(/\..*/, '');
