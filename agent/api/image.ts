/** `spec.image`: a disk image that pxelet's own installer writes. */
import { posix } from 'node:path';
import * as z from 'zod';
import { asset } from './asset.ts';
import { LIMITS } from './limits.ts';
import { ARCHES } from './platform.ts';
import { sshKey } from './ssh-key.ts';
import { MERGES_AS, sizeBytes } from './values.ts';

const name = z.string().trim().min(1).max(LIMITS.hardwareTextLength);

export const diskHints = z
  .strictObject({
    path: z
      .string()
      .regex(/^\/dev\/[a-z][a-z0-9]*$/, 'expected a name such as /dev/nvme0n1; for by-id, use serial or wwn')
      .optional()
      .describe('Its name in the installer, such as /dev/nvme0n1. It can change from boot to boot.'),
    serial: name.optional().describe('Its serial number.'),
    wwn: name.optional().describe('Its World Wide Name.'),
    model: name.optional().describe('Its model, as "pxelet describe machine" shows it.'),
    minSize: sizeBytes.optional().describe('The minimum size, such as 100GB or 64Gi.'),
    maxSize: sizeBytes.optional().describe('The maximum size.'),
    rotational: z.boolean().optional().describe('True: a spinning disk. False: a solid-state one.'),
  })
  .refine(({ minSize = 0, maxSize = Infinity }) => minSize <= maxSize, 'minSize is above maxSize')
  // Merged hints from two edits could select a disk that neither author meant.
  .meta({ 'x-kubernetes-map-type': 'atomic' })
  .register(MERGES_AS, { kind: 'whole' });

export type DiskHints = z.output<typeof diskHints>;

const rootPath = z
  .string()
  .max(1024)
  .refine(
    (path) => /^\/\P{Cc}*[^/\p{Cc}]$/u.test(path) && posix.normalize(path) === path,
    'expected the absolute path of a file, such as /etc/motd',
  )
  .refine((path) => !/^\/(dev|proc|run|sys)\//.test(path), 'is in a folder that is not on the disk');

const rootFile = z
  .strictObject({
    content: z.string().optional().describe('A Liquid template.'),
    link: z
      .string()
      .max(1024)
      // Not as a pattern: some readers of JSON Schemas know no Unicode classes.
      .refine((path) => /^\P{Cc}+$/u.test(path), 'expected the path that the link leads to')
      .optional()
      .describe('In place of content: the path that a symbolic link leads to.'),
    mode: z
      .string('expected a mode such as "0644", in quotes')
      .regex(/^[0-7]{3,4}$/, 'expected a mode such as "0644"')
      .default('0644')
      .describe('Its permissions, in quotes. Default: "0644".'),
  })
  .refine(
    ({ content, link }) => (content === undefined) !== (link === undefined),
    'give either content or link',
  )
  .refine(({ link, mode }) => link === undefined || mode === '0644', 'a link has no mode')
  .register(MERGES_AS, { kind: 'whole' });

export const LAYOUTS = ['AB', 'Plain'] as const;

/** What every AB machine keeps over an upgrade, beside its machine-id and host keys. */
export const KEPT_PATHS = [
  ...['/etc/rancher/node', '/var/lib/rancher', '/var/lib/kubelet', '/var/lib/longhorn'],
  ...['/var/openebs', '/var/lib/pxelet', '/var/log', '/home'],
];
const DATA_MOUNT = '/var/lib/pxelet-data';

/** Folders that an upgrade must replace, or that are not on the disk. */
const SYSTEM_PATHS = [
  ...['/bin', '/boot', '/dev', '/lib', '/lib64', '/proc', '/run', '/sbin', '/sys', '/tmp', '/usr'],
  ...['/etc/systemd', '/etc/rancher/k3s', '/var/lib/cloud', '/var/lib/dpkg', '/var/lib/rpm', DATA_MOUNT],
];

export const isWithin = (path: string, folder: string): boolean => `${path}/`.startsWith(`${folder}/`);

export const keptPath = z
  .string()
  .max(200)
  .regex(/^(\/[\w.-]+)+\/?$/, 'expected the absolute path of a folder, of letters, digits, ".", "_" and "-"')
  .refine((path) => !/\/\.\.?(\/|$)/.test(path), 'write the path without "." and ".."')
  .transform((path) => path.replace(/\/$/, ''))
  .refine(
    (path) => !SYSTEM_PATHS.some((folder) => isWithin(path, folder) || isWithin(folder, path)),
    'is or holds a part of the system, which an upgrade replaces: name a folder that holds only data',
  );

export const image = z.strictObject({
  source: asset.describe('A whole disk: qcow2 or raw, as it is or in gz, xz, zst or tar.'),
  arch: z.enum(ARCHES).default('amd64').describe("The image's architecture. Default: amd64."),
  layout: z
    .enum(LAYOUTS)
    .optional()
    .describe(
      'AB: two system slots, for upgrades in place. Default: AB where the image and the disk allow it.',
    ),
  slotSize: sizeBytes
    .optional()
    .describe(
      "The size of each slot, at the next install. It needs AB. Default: twice the image's, and at least 8Gi.",
    ),
  keep: z
    .array(keptPath)
    .max(LIMITS.keptPaths)
    .optional()
    .describe(
      'Additional folders that upgrades keep. It needs AB. Those of k3s, the logs and /home are always kept.',
    ),
  disk: diskHints
    .optional()
    .describe('Which disk to write. All hints must match. Default: the only fixed disk.'),
  files: z
    .record(rootPath, rootFile)
    .meta({ maxProperties: LIMITS.rootFiles })
    .refine(
      (files) => Object.keys(files).length <= LIMITS.rootFiles,
      `an image takes at most ${LIMITS.rootFiles} files`,
    )
    .default({})
    .describe('Files and links to write into the image, by their paths.'),
  sshKeys: z.array(sshKey).max(64).default([]).describe('Public keys that may log in as root.'),
  cloudInit: z
    .string('expected the user-data as text: write "cloudInit: |", and indent it below')
    .optional()
    .describe("A Liquid template of user-data, for the image's cloud-init."),
});

export type Image = z.output<typeof image>;

/** The stamp fills the last 4 KiB before the first partition, where installer/common.sh looks for it. */
export const STAMP_OFFSET = 255 * 4096;
export const STAMP_PREFIX = 'pxelet ';
