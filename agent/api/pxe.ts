import * as z from 'zod';
import { agentSpec } from './agent.ts';
import { asset } from './asset.ts';
import { diskHints, image } from './image.ts';
import { isServerOnly, k3sConfig, sharedK3sConfig } from './k3s-config.ts';
import { LIMITS } from './limits.ts';
import { API_VERSION } from './names.ts';
import { ADDRESS, network, templateOf } from './network.ts';
import { ARCHES } from './platform.ts';
import { powerSpec } from './power.ts';
import {
  dnsLabel,
  dnsName,
  durationMs,
  hostAddress,
  httpUrlTemplate,
  mac,
  MERGES_AS,
  timeWindow,
} from './values.ts';

/** A key of `assets`. It becomes a segment of a URL. */
const fileName = z.string().regex(/^\w[\w.-]{0,127}$/, 'use letters, digits, ".", "_" and "-"');
/** A key of `files`. It becomes the end of a URL, and a key of a Secret. */
const filePath = z
  .string()
  .max(128)
  .regex(/^\w[\w.-]*(\/\w[\w.-]*)*$/, 'use letters, digits, ".", "_" and "-", with "/" between folders');
const vars = z.record(z.string(), z.unknown());

const boot = z.strictObject({
  arch: z.enum(ARCHES).default('amd64').describe("The image's architecture. Default: amd64."),
  kernel: asset.describe('The Linux kernel.'),
  initrds: z.array(asset).max(16).default([]).describe('The initial RAM disks, in load order.'),
  args: z.array(z.string()).default([]).describe('Kernel arguments. Each is a Liquid template.'),
  grub: z
    .strictObject({
      shim: asset.describe('The signed shim.'),
      image: asset.describe('The signed netboot GRUB.'),
    })
    .optional()
    .describe('Boots UEFI machines through shim and GRUB, not iPXE, as Secure Boot needs.'),
  ipxe: z
    .strictObject({
      bios: asset.optional().describe('iPXE for BIOS, such as undionly.kpxe.'),
      uefi: asset.optional().describe('iPXE for UEFI, such as snponly.efi.'),
    })
    .default({})
    .describe("Your own iPXE. Default: that of pxelet's installer, or else the system's."),
});

const install = z.strictObject({
  timeout: durationMs
    .prefault('1h')
    .describe('How long an install may take from its first attempt. Default: 1h.'),
  attempts: z
    .int()
    .min(1)
    .max(100)
    .default(1)
    .describe('How often a machine may get the installer. Default: 1.'),
  window: timeWindow.optional().describe('When reinstalls and restarts may start. Default: any time.'),
  maxUnavailable: z
    .int()
    .min(1)
    .max(LIMITS.machinesPerPxe)
    .default(1)
    .describe('How many reinstalls and restarts may run at a time. Default: 1.'),
  restart: z
    .boolean()
    .default(false)
    .describe('True: drain a machine and restart it into its install. Default: false.'),
  drain: z
    .strictObject({
      timeout: durationMs.prefault('10m').describe('How long its pods may take to leave. Default: 10m.'),
      force: z
        .boolean()
        .default(false)
        .describe('True: also evict pods that have no controller, which are then lost. Default: false.'),
    })
    .prefault({})
    .describe('The drain before a restart.'),
  shareLogs: z
    .boolean()
    .default(false)
    .describe(
      "True: the hub may ask for logs, and the peers get the end of a failed install's log even if the PXE has Secrets. Default: false.",
    ),
  joinTimeout: durationMs
    .prefault('15m')
    .describe(
      'How long an installed machine may take to become a Ready Node, while k3s is up. Default: 15m.',
    ),
});

const partOf = (what: string): z.ZodOptional<z.ZodString> =>
  z.string().min(1).max(200).optional().describe(`Matches a part of ${what}, ignoring case.`);

const autoAdopt = z.strictObject({
  match: z
    .strictObject({
      vendor: partOf("the vendor's name"),
      product: partOf('the product name'),
      serials: z
        .string()
        .min(1)
        .max(16_384)
        .optional()
        .describe(
          'Comma-separated serial numbers, as a template that may read site and vars. Any other box waits for "pxelet confirm".',
        ),
    })
    .prefault({})
    .describe('Which boxes to adopt. Default: all.'),
  name: z
    .string()
    .max(200)
    .default('{{ site }}-{{ n }}')
    .describe(
      "The new machine's name, as a template that may read site, n, mac and vars. Default: {{ site }}-{{ n }}.",
    ),
  address: templateOf(ADDRESS)
    .optional()
    .describe("The new machine's address, as a template with the same variables as name."),
  servers: z
    .int()
    .min(1)
    .max(LIMITS.adoptedServers)
    .optional()
    .describe('A new machine is a k3s server while the PXE has fewer servers than this.'),
  trustNetwork: z
    .boolean()
    .optional()
    .describe('True: no box waits for a confirmation, so any that matches may get the server token.'),
  max: z
    .int()
    .min(1)
    .max(LIMITS.machinesPerPxe)
    .describe('Adoption stops when the PXE has this many machines.'),
  replace: z
    .boolean()
    .default(false)
    .describe('True: if exactly one machine is dead, a new box replaces it.'),
  overwrite: z
    .boolean()
    .default(false)
    .describe('True: also adopt and wipe boxes whose disks hold a system, unless pxelet installed it.'),
});

export const reinstallCounter = z
  .int()
  .min(0)
  .max(2 ** 31 - 1);

const machine = z.strictObject({
  name: dnsName.max(63).describe('Its host name, and the name of its Node.'),
  macs: z.array(mac).min(1).max(16).describe('The MAC of each NIC that it may boot from.'),
  address: hostAddress
    .optional()
    .describe('Its address: static with network.subnet, and reserved on a network with "dhcp: server".'),
  vars: vars.default({}).describe("Overrides the PXE's vars for this machine."),
  installed: z
    .boolean()
    .default(false)
    .describe('True: the machine is already installed, so pxelet does not wipe it.'),
  reinstall: reinstallCounter.default(0).describe('Raise it to wipe and install the machine again.'),
  restart: reinstallCounter.default(0).describe('Raise it to drain and restart the machine once.'),
  power: powerSpec.register(MERGES_AS, { kind: 'whole' }).optional().describe('Its power control.'),
  localBoot: z
    .enum(['auto', 'exit', 'sanboot', 'no-offer'])
    .default('auto')
    .describe('How an installed machine reaches its disk. Default: auto.'),
  disk: diskHints.optional().describe('Which disk to write. Each hint overrides the same one in image.disk.'),
  role: z.enum(['agent', 'server']).optional().describe('Its k3s role. Default: agent.'),
  k3s: k3sConfig.optional().describe("Keys of k3s's config.yaml, which override k3s.config."),
});

export type Machine = z.output<typeof machine>;

function refuseRepeats(machines: Machine[], context: z.RefinementCtx): void {
  const holders = new Map<string, Machine>();
  machines.forEach((entry, index) => {
    const claim = (value: string, ...field: (string | number)[]): void => {
      const key = `${field[0]} ${value}`;
      const holder = holders.get(key);
      const message = `${value} is already used by machine ${holder?.name}`;
      if (holder) context.addIssue({ code: 'custom', path: [index, ...field], message });
      else holders.set(key, entry);
    };
    claim(entry.name, 'name');
    entry.macs.forEach((value, nic) => claim(value, 'macs', nic));
    if (entry.address) claim(entry.address, 'address');
  });
}

const fields = z.strictObject({
  policy: z
    .enum(['Once', 'Always'])
    .default('Once')
    .describe('Once (default): install, then boot from disk. Always: boot from the network every time.'),
  boot: boot
    .register(MERGES_AS, { kind: 'map' })
    .optional()
    .describe('The kernel that the machines boot. Give this or image.'),
  image: image.optional().describe("A disk image for pxelet's own installer to write. Give this or boot."),
  assets: z
    .record(fileName, asset)
    .meta({ maxProperties: 64 })
    .refine((assets) => Object.keys(assets).length <= 64, 'a PXE holds at most 64 assets')
    .default({})
    .describe('Additional files or folders, served at {{ urls.assets.KEY }}.'),
  files: z
    .record(
      filePath.refine(
        (name) => name !== 'boot.ipxe' && name !== 'grub.cfg',
        'pxelet renders this file itself',
      ),
      z.string(),
    )
    .default({})
    .describe('Liquid templates, rendered per machine and served under {{ urls.base }}.'),
  vars: vars.default({}).describe('Values for templates, as {{ vars.KEY }}.'),
  secrets: z
    .array(dnsName)
    .max(32)
    .default([])
    .describe('Secrets of this namespace that templates may read, as {{ secrets.NAME.KEY }}.'),
  k3s: z
    .strictObject({
      server: httpUrlTemplate
        .optional()
        .describe(
          "The URL of the k3s server. A Liquid template, which may read vars. Default: one of the site's servers.",
        ),
      binary: asset
        .optional()
        .describe(
          'The k3s binary. Under image it is installed; under boot, {{ urls.k3sInstall }} installs it.',
        ),
      images: z
        .array(asset)
        .max(16)
        .optional()
        .describe("Archives of container images, such as k3s's air-gap images."),
      config: sharedK3sConfig
        .optional()
        .describe("Additional keys of k3s's config.yaml. Strings are Liquid templates."),
      serverTokenSecret: dnsName
        .optional()
        .describe(
          'The Secret whose key "token" is the server token. Default: a site that founds its cluster makes one.',
        ),
    })
    .register(MERGES_AS, { kind: 'map' })
    .optional()
    .describe(
      'Joins the machines to k3s. Each gets a join token, and templates can read {{ k3s.server }} and {{ k3s.token }}.',
    ),
  agent: agentSpec.optional().describe('Runs pxelet on every k3s server, as a part of its system.'),
  network: network
    .optional()
    .describe('The network of the installed systems. Its strings are templates that may read site and vars.'),
  upgrade: reinstallCounter
    .default(0)
    .describe(
      'Raise it to upgrade the machines to this spec: in place with the layout AB, otherwise by a wipe and reinstall.',
    ),
  install: install.prefault({}).describe('Limits and timing of installs and restarts, for the policy Once.'),
  repair: z
    .strictObject({
      after: durationMs.prefault('10m').describe('How long to wait before each attempt. Default: 10m.'),
      attempts: z.int().min(1).max(10).default(2).describe('How often to try. Default: 2.'),
    })
    .optional()
    .describe('Power-cycles a machine that has no Ready Node. It never wipes.'),
  autoAdopt: autoAdopt
    .optional()
    .describe('Adds unknown boxes to machines automatically. Their network needs "unknown: inspect".'),
  machines: z
    .array(machine)
    .max(LIMITS.machinesPerPxe, `a PXE holds at most ${LIMITS.machinesPerPxe} machines: split it`)
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['name'] })
    .superRefine(refuseRepeats)
    .default([])
    .describe('The machines of this PXE.'),
  manifests: z
    .array(z.string())
    .default([])
    .describe('Liquid templates of additional Kubernetes objects. Each may hold several documents.'),
  suspend: z
    .boolean()
    .default(false)
    .describe('True: start no install, apply only PXEMachines, and prune nothing. A deletion still prunes.'),
});

/** A field that would have no effect is refused. */
function refuseMismatches(spec: z.output<typeof fields>, context: z.RefinementCtx): void {
  const { boot, image, k3s, machines } = spec;
  const refuse = (wrong: unknown, message: string, ...path: (string | number)[]): void =>
    void (wrong && context.addIssue({ code: 'custom', path, message }));
  const NEEDS_BINARY = 'needs k3s.binary, since pxelet writes the config only where it installs k3s';
  const NEEDS_SERVER = 'only a k3s server takes this key: remove it, or give the machine "role: server"';
  const NEEDS_ADDRESS = 'is required for a server, unless k3s.server says where the others find it';
  refuse(!boot && !image, 'is required, unless image is given', 'boot');
  refuse(boot && image, 'give either boot or image', 'image');
  refuse(
    image && spec.policy === 'Always',
    'must be Once under image, which is written to the disk',
    'policy',
  );
  for (const field of ['keep', 'slotSize'] as const)
    refuse(image?.layout === 'Plain' && image[field], 'needs the layout AB', 'image', field);
  refuse(k3s?.config && !k3s.binary, NEEDS_BINARY, 'k3s', 'config');
  refuse(spec.agent && !image, "needs spec.image, since pxelet's installer writes it", 'agent');
  refuse(spec.agent && !k3s?.binary, 'needs k3s.binary, since the agent runs on the k3s servers', 'agent');
  refuse(spec.network && !image, "needs spec.image, since pxelet's installer writes it", 'network');
  refuse(
    spec.network?.subnet && !spec.network.router && k3s?.binary,
    'is required, since k3s does not start without a default route',
    'network',
    'router',
  );
  const { match, overwrite, replace, servers = 0, max = 0, address } = spec.autoAdopt ?? {};
  refuse(servers && !k3s?.binary, NEEDS_BINARY, 'autoAdopt', 'servers');
  refuse(servers > max, 'is more than max', 'autoAdopt', 'servers');
  refuse(servers && !address && !k3s?.server, NEEDS_ADDRESS, 'autoAdopt', 'address');
  refuse(spec.autoAdopt && spec.policy === 'Always', 'needs the policy Once', 'autoAdopt');
  refuse(
    overwrite && !match?.vendor && !match?.product && !match?.serials,
    'needs a match, or it would wipe any box',
    'autoAdopt',
    'overwrite',
  );
  refuse(
    replace && !k3s,
    'needs spec.k3s, since only its Node shows that a machine is dead',
    'autoAdopt',
    'replace',
  );
  refuse(spec.repair && !k3s, 'needs spec.k3s, since only its Node shows that a machine is down', 'repair');
  machines.forEach((entry, index) => {
    const isServer = entry.role === 'server';
    refuse(entry.disk && !image, 'needs spec.image', 'machines', index, 'disk');
    refuse(entry.k3s && !k3s?.binary, NEEDS_BINARY, 'machines', index, 'k3s');
    refuse(isServer && !k3s?.binary, NEEDS_BINARY, 'machines', index, 'role');
    refuse(isServer && k3s && !k3s.server && !entry.address, NEEDS_ADDRESS, 'machines', index, 'address');
    for (const key of Object.keys(entry.k3s ?? {}).filter(isServerOnly))
      refuse(!isServer, NEEDS_SERVER, 'machines', index, 'k3s', key);
  });
}

export const pxeSpec = fields.superRefine(refuseMismatches).meta({
  'x-kubernetes-validations': [{ rule: 'has(self.boot) || has(self.image)', message: 'give boot or image' }],
});

/** A valid spec, with its defaults filled in. */
export type PxeSpec = z.output<typeof pxeSpec>;

const stringMap = z.record(z.string(), z.string());

/** What an API server adds is accepted, so that the output of `kubectl get` can be applied again. */
function metadata(name: z.ZodString): z.ZodType<Metadata> {
  const added = z.unknown().optional();
  return z.strictObject({
    name,
    namespace: dnsLabel.optional(),
    labels: stringMap.optional(),
    annotations: stringMap.optional(),
    uid: added,
    resourceVersion: added,
    generation: added,
    creationTimestamp: added,
    managedFields: added,
    finalizers: added,
  });
}

export interface Metadata {
  name: string;
  namespace?: string;
  labels?: Record<string, string>;
  annotations?: Record<string, string>;
  uid?: unknown;
  generation?: unknown;
}

export const pxeResource = z.strictObject({
  apiVersion: z.literal(API_VERSION),
  kind: z.literal('PXE'),
  // The name is also the value of a label.
  metadata: metadata(dnsName.max(63)),
  spec: pxeSpec,
  status: z.unknown().optional(),
});

export const secretResource = z.strictObject({
  apiVersion: z.literal('v1'),
  kind: z.literal('Secret'),
  metadata: metadata(dnsName),
  type: z.string().optional(),
  data: z.record(z.string(), z.base64('expected base64')).default({}),
  stringData: stringMap.default({}),
});
