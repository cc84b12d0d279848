import * as z from 'zod';
import type { AssetSource } from './asset.ts';
import { LIMITS } from './limits.ts';
import { API_VERSION } from './names.ts';
import { ARCHES } from './platform.ts';
import { dnsLabel, dnsName, durationMs, ipv4, mac, timeWindow } from './values.ts';

const httpUrl = z
  .string()
  .max(2048)
  .regex(/^https?:\/\/\S+$/, 'expected an http:// or https:// URL')
  .refine((text) => URL.canParse(text), 'is not a valid URL');

/** Objects and maps merge by key (see `Shape`). This marks the exceptions. */
export const MERGES_AS = z.registry<{ kind: 'whole' | 'map' }>();

const ONE_SOURCE = 'give either a path, or a url with its sha256';

const asset = z
  .strictObject({
    url: httpUrl.optional().describe('Where to download it from.'),
    sha256: z
      .string()
      .regex(/^[0-9a-fA-F]{64}$/, 'expected 64 hex digits')
      .optional()
      .describe('The SHA-256 of the download. Required with url.'),
    path: z
      .string()
      .min(1)
      .max(1024)
      .optional()
      .describe("A file or folder in one of the agent's assetDirs."),
  })
  .meta({
    // A server-side apply of a `path` then replaces a `url`, whoever wrote that.
    'x-kubernetes-map-type': 'atomic',
    'x-kubernetes-validations': [
      { rule: 'has(self.path) != has(self.url) && has(self.url) == has(self.sha256)', message: ONE_SOURCE },
    ],
  })
  .register(MERGES_AS, { kind: 'whole' })
  .transform(({ url, sha256, path }, context): AssetSource => {
    if (path && !url && !sha256) return { path };
    if (url && sha256 && !path) return { url, sha256: sha256.toLowerCase() };
    context.addIssue({ code: 'custom', message: ONE_SOURCE });
    return z.NEVER;
  });

/** A key of `files` or `assets`. It becomes a segment of a URL, and a key of a Secret. */
const fileName = z.string().regex(/^\w[\w.-]{0,127}$/, 'use letters, digits, ".", "_" and "-"');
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
    .describe("Your own iPXE. Default: the system's iPXE package."),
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
  window: timeWindow.optional().describe('When reinstalls may start. Default: any time.'),
  maxUnavailable: z
    .int()
    .min(1)
    .max(LIMITS.machinesPerPxe)
    .default(1)
    .describe('How many reinstalls may run at a time. Default: 1.'),
  joinTimeout: durationMs
    .prefault('15m')
    .describe(
      'How long an installed machine may take to become a Ready Node, while k3s is up. Default: 15m.',
    ),
});

export const reinstallCounter = z
  .int()
  .min(0)
  .max(2 ** 31 - 1);

const machine = z.strictObject({
  name: dnsName.max(63).describe('Its host name, and the name of its Node.'),
  macs: z.array(mac).min(1).max(16).describe('The MAC of each NIC that it may boot from.'),
  address: ipv4.optional().describe('A reserved address. Only a network with "dhcp: server" can enforce it.'),
  vars: vars.default({}).describe("Overrides the PXE's vars for this machine."),
  installed: z.boolean().default(false).describe('True: it already runs, so do not install it.'),
  reinstall: reinstallCounter.default(0).describe('Raise it to wipe and install the machine again.'),
  localBoot: z
    .enum(['auto', 'exit', 'sanboot', 'no-offer'])
    .default('auto')
    .describe('How an installed machine reaches its disk. Default: auto.'),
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

export const pxeSpec = z.strictObject({
  policy: z
    .enum(['Once', 'Always'])
    .default('Once')
    .describe('Once (default): install, then boot from disk. Always: boot from the network every time.'),
  boot: boot.describe('What the machines boot.'),
  assets: z
    .record(fileName, asset)
    .meta({ maxProperties: 64 })
    .refine((assets) => Object.keys(assets).length <= 64, 'a PXE holds at most 64 assets')
    .default({})
    .describe('Further files or folders, served at {{ urls.assets.KEY }}.'),
  files: z
    .record(
      fileName.refine(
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
      server: httpUrl.describe('The URL of the k3s server.'),
      binary: asset
        .optional()
        .describe('The k3s binary. With it, {{ urls.k3sInstall }} is a script that installs k3s.'),
      images: z
        .array(asset)
        .max(16)
        .optional()
        .describe("Archives of container images, such as k3s's air-gap images."),
    })
    .register(MERGES_AS, { kind: 'map' })
    .optional()
    .describe('Mints a join token for each machine: {{ k3s.server }} and {{ k3s.token }}.'),
  upgrade: reinstallCounter
    .default(0)
    .describe('Raise it to reinstall, once, each machine that pxelet installed with another image.'),
  install: install.prefault({}).describe('Bounds on installs, for the policy Once.'),
  machines: z
    .array(machine)
    .max(LIMITS.machinesPerPxe, `a PXE holds at most ${LIMITS.machinesPerPxe} machines: split it`)
    .meta({ 'x-kubernetes-list-type': 'map', 'x-kubernetes-list-map-keys': ['name'] })
    .superRefine(refuseRepeats)
    .default([])
    .describe('The machines that boot this way.'),
  manifests: z
    .array(z.string())
    .default([])
    .describe('Liquid templates of further Kubernetes objects. Each may hold several documents.'),
  suspend: z
    .boolean()
    .default(false)
    .describe('True: start no install, apply only PXEMachines, and prune nothing. A deletion still prunes.'),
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
