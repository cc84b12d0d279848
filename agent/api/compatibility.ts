/** The version check between a hub and its sites. The hub serves agents of this CRD revision and of the one before. */
import { isRecord } from '../lib/json.ts';
import { CRD_REVISION } from './crd.ts';
import type { AgentReport } from './lease.ts';
import { type RawSpec, usesSiteToken } from './spec.ts';

/** `true` allows any value, and a list only its own. `*` stands for every key of a map. */
type Readable = true | string[] | { [key: string]: Readable };

const fields = (names: string): Record<string, true> =>
  Object.fromEntries(names.split(' ').map((name) => [name, true]));
const arch = ['amd64', 'arm64'];
const asset = fields('url sha256 path');
const disk = fields('path serial wwn model minSize maxSize rotational');

/** A PXE's spec in the revision before `CRD_REVISION`. Anything else is newer, so a new field needs no entry here. */
export const PREVIOUS_SPEC: Readable = {
  ...fields('files vars secrets upgrade manifests suspend'),
  policy: ['Once', 'Always'],
  boot: {
    arch,
    kernel: asset,
    initrds: asset,
    args: true,
    grub: { shim: asset, image: asset },
    ipxe: { bios: asset, uefi: asset },
  },
  image: {
    ...fields('sshKeys cloudInit'),
    source: asset,
    arch,
    disk,
    files: { '*': fields('content mode') },
  },
  assets: { '*': asset },
  k3s: { ...fields('server config serverTokenSecret'), binary: asset, images: asset },
  install: {
    ...fields('timeout attempts maxUnavailable restart shareLogs joinTimeout'),
    window: fields('start duration timeZone'),
    drain: fields('timeout'),
  },
  repair: fields('after attempts'),
  autoAdopt: { ...fields('name max replace overwrite'), match: fields('vendor product') },
  machines: {
    ...fields('name macs address vars installed reinstall restart k3s'),
    power: fields('address secret fingerprint insecure'),
    localBoot: ['auto', 'exit', 'sanboot', 'no-offer'],
    disk,
    role: ['agent', 'server'],
  },
};

function unreadable(value: unknown, readable: Readable | undefined, path: string): string[] {
  if (readable === true) return [];
  if (!readable) return [path];
  if (Array.isArray(value)) return value.flatMap((item) => unreadable(item, readable, `${path}[]`));
  if (Array.isArray(readable)) return readable.includes(String(value)) ? [] : [`${path}: ${String(value)}`];
  return Object.entries(isRecord(value) ? value : {}).flatMap(([key, child]) =>
    unreadable(child, Object.hasOwn(readable, key) ? readable[key] : readable['*'], `${path}.${key}`),
  );
}

/** What that revision requires, and this one works out. */
function omitted(spec: RawSpec): string | undefined {
  if (isRecord(spec.k3s) && !spec.k3s.server) return 'spec.k3s without server';
  return usesSiteToken(spec) ? 'spec.k3s without serverTokenSecret' : undefined;
}

export const isOlder = ({ schema = 0 }: AgentReport): boolean => schema < CRD_REVISION;

/** What the agent is too old for, if it cannot read this spec. */
export function tooOldFor({ schema = 0 }: AgentReport, spec: RawSpec): string | undefined {
  if (schema >= CRD_REVISION) return undefined;
  return schema === CRD_REVISION - 1
    ? (unreadable(spec, PREVIOUS_SPEC, 'spec')[0] ?? omitted(spec))
    : 'this hub';
}
