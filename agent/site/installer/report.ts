/** Reads what installer/report.sh prints. Anyone on the network can send one, so every value is bounded. */
import { gunzipSync } from 'node:zlib';
import type { Disk, Hardware } from '../../api/hardware.ts';
import { BIOS_BOOT_TYPE } from '../../api/image-facts.ts';
import { LIMITS } from '../../api/limits.ts';
import type { Firmware } from '../../api/platform.ts';
import { groupBy } from '../../lib/collections.ts';
import { type Mac, parseMac } from '../../lib/mac.ts';
import { parseStamp, type Stamp } from '../boxes/stamp.ts';

const PROTOCOL = '1';
const DEVICE = /^[a-z][a-z0-9]{1,15}$/;
const MODULE = /^\w{1,56}$/;
const DRIVERS_PER_DEVICE = 16;

export class BadReport extends Error {}

/** A disk, with what only the installer's decisions need. */
export interface ReportedDisk extends Disk {
  sectorSize: number;
  /** False if it is read-only, or its stamp could not be read. */
  usable: boolean;
  stamp?: Stamp;
  /** It has a stamp that this version cannot understand. */
  strangeStamp: boolean;
  /** How the installer has erased it in this boot. */
  erased?: 'secure-discard' | 'discard' | 'zeros' | 'failed';
  /** The kernel modules that drive it and its controller in the installer, such as sd_mod and ahci. */
  drivers: string[];
  partUuids: string[];
}

export interface ReportedNic {
  name: string;
  mac: Mac;
  /** As for a disk. */
  drivers: string[];
}

export interface HardwareReport {
  /** Tells one boot of the box from the next. */
  boot: string;
  firmware: Firmware;
  hardware: Hardware;
  macs: Mac[];
  nics: ReportedNic[];
  disks: ReportedDisk[];
}

/** The ways in which fstab and the kernel name a partition, and blkid's key for each. */
const NAME_KEYS = { UUID: 'UUID', PARTUUID: 'PART_ENTRY_UUID', LABEL: 'LABEL', PARTLABEL: 'PART_ENTRY_NAME' };
export type NameKind = keyof typeof NAME_KEYS;
export const NAME_KINDS = Object.keys(NAME_KEYS) as NameKind[];

export interface Partition {
  name: string;
  number: number;
  type: string;
  isEsp: boolean;
  isBiosBoot: boolean;
  /** In sectors of 512 bytes. */
  start: number;
  sectors: number;
  /** Empty where it has none. */
  names: Record<NameKind, string>;
  /** Those of its names that a partition of another disk has too. */
  shared: NameKind[];
  /** Those of the paths asked about that it has. */
  has: string[];
  /** The content of the files asked for, by path. Each byte is one character, so that an edit keeps any encoding. */
  texts: Map<string, string>;
  /** Under Secure Boot: the SBAT lines of its loaders. */
  sbat: string[];
}

/** What the installer sees once it has written the image. */
export interface PartitionsReport {
  efi: boolean;
  /** Of the whole disk. */
  sectors: number;
  partitions: Partition[];
  macs: Mac[];
  /** The NIC and the VLAN by which the system is to reach the agent. */
  uplink?: { mac: Mac; vlan?: number };
  /** Those of the keys `token`, `server` and `cluster-init` that a running node's k3s has in its config. */
  k3s: string[];
  /** Those of the loaders that a running node starts by. */
  sbat: string[];
  /** The box's own time. */
  clockMs?: number;
}

/** The lines below one prefix of their keys. */
export type Section = [key: string, value: string][];

export const printable = (text: string, length: number = LIMITS.hardwareTextLength): string =>
  text
    .replace(/[^ -~]+/g, ' ')
    .trim()
    .slice(0, length)
    .trim();

export const valuesOf = (section: Section, key: string): string[] =>
  section.flatMap(([name, value]) => (name === key ? value : []));
export const textOf = (section: Section, key: string): string =>
  valuesOf(section, key)
    .map((value) => printable(value))
    .find(Boolean) ?? '';
export const numberOf = (section: Section, key: string): number =>
  Number(/^\d{1,12}$/.exec(textOf(section, key))?.[0] ?? 0);

const driversOf = (section: Section): string[] =>
  [...new Set(valuesOf(section, 'driver'))].filter((name) => MODULE.test(name)).slice(0, DRIVERS_PER_DEVICE);

/** The sections `KIND.NAME.*`, by name. */
function sectionsOf(section: Section, kind: string): [string, Section][] {
  const lines = section.flatMap(([key, value]) => {
    const [first, name = '', ...rest] = key.split('.');
    return first === kind && DEVICE.test(name) ? { name, key: rest.join('.'), value } : [];
  });
  return [...groupBy(lines, ({ name }) => name)].map(([name, group]) => [
    name,
    group.map(({ key, value }) => [key, value]),
  ]);
}

export function readLines(body: string): Section {
  const lines = [...body.matchAll(/^([\w.]+)=(.*)$/gm)].map(([, key = '', value = '']): Section[0] => [
    key,
    value,
  ]);
  if (textOf(lines, 'protocol') !== PROTOCOL)
    throw new BadReport("it is from another version of the installer: install the agent's own version");
  if (lines.at(-1)?.[0] !== 'end')
    throw new BadReport(`it is cut short, or longer than ${LIMITS.reportBytes} bytes`);
  return lines;
}

function readDisk(name: string, section: Section): ReportedDisk {
  const signature = (of: Section): string =>
    `${textOf(of, 'TYPE')} ${textOf(of, 'LABEL').replaceAll('\\', '')}`.trim();
  const [line] = valuesOf(section, 'stamp');
  const table = textOf(section, 'PTTYPE');
  const found = parseStamp(line ?? '');
  // Whoever erased the partition table has erased the install.
  const stamp = found === 'unreadable' || (found?.finished && !table) ? undefined : found;
  const partitions = sectionsOf(section, 'partition').map(([, partition]) => partition);
  const contents = [
    line === undefined ? 'unreadable' : '',
    stamp?.finished ? `the install of ${stamp.machine}` : '',
    table,
    signature(section),
    ...partitions.map(signature),
  ];
  return {
    path: `/dev/${name}`,
    sizeBytes: numberOf(section, 'sectors') * 512,
    model: textOf(section, 'model'),
    serial: textOf(section, 'serial'),
    wwn: textOf(section, 'wwn'),
    rotational: textOf(section, 'rotational') === '1',
    removable:
      textOf(section, 'removable') === '1' ||
      textOf(section, 'card') === 'SD' ||
      valuesOf(section, 'bus').some((bus) => /\/usb\d/.test(bus)),
    contents: contents.filter(Boolean).slice(0, LIMITS.contentsPerDisk),
    sectorSize: numberOf(section, 'sectorSize'),
    usable: line !== undefined && textOf(section, 'readOnly') !== '1',
    stamp,
    strangeStamp: found === 'unreadable' && table !== '',
    erased: (['secure-discard', 'discard', 'zeros', 'failed'] as const).find(
      (how) => how === textOf(section, 'erased'),
    ),
    drivers: driversOf(section),
    partUuids: partitions.map((partition) => textOf(partition, NAME_KEYS.PARTUUID)),
  };
}

function readNics(lines: Section): ReportedNic[] {
  return sectionsOf(lines, 'nic')
    .flatMap(([name, section]) => {
      const mac = parseMac(textOf(section, 'mac'));
      return mac ? { name, mac, drivers: driversOf(section) } : [];
    })
    .slice(0, LIMITS.nicsPerBox);
}

export function readHardware(body: string): HardwareReport {
  const lines = readLines(body);
  const disks = sectionsOf(lines, 'disk')
    .map(([name, section]) => readDisk(name, section))
    // A card reader with no card.
    .filter(({ sizeBytes }) => sizeBytes > 0);
  if (disks.length > LIMITS.disksPerBox)
    throw new BadReport(`it lists more than ${LIMITS.disksPerBox} disks`);
  const nics = readNics(lines);
  const hardware: Hardware = {
    vendor: textOf(lines, 'vendor'),
    product: textOf(lines, 'product'),
    serial: textOf(lines, 'serial'),
    uuid: textOf(lines, 'uuid'),
    processor: textOf(lines, 'processor'),
    cores: numberOf(lines, 'cores'),
    memoryBytes: numberOf(lines, 'memoryKiB') * 1024,
    nics: nics.map(({ name, mac }) => ({ name, mac })),
    disks: disks.map(
      ({ sectorSize, usable, stamp, strangeStamp, erased, drivers, partUuids, ...disk }) => disk,
    ),
  };
  return {
    boot: textOf(lines, 'boot'),
    firmware: textOf(lines, 'efi') === '1' ? 'uefi' : 'bios',
    hardware,
    macs: nics.map(({ mac }) => mac),
    nics,
    disks,
  };
}

/** The type of an EFI system partition, in an MBR and in a GPT. */
const ESP_TYPES = ['0xef', 'c12a7328-f81f-11d2-ba4b-00a0c93ec93b'];

function readText(value: string): [path: string, text: string] {
  const [, base64 = '', path = ''] = /^(\S+) (\/[ -~]*)$/.exec(value) ?? [];
  try {
    const bytes = gunzipSync(Buffer.from(base64, 'base64'), { maxOutputLength: LIMITS.imageTextBytes });
    return [path, bytes.toString('latin1')];
  } catch {
    throw new BadReport(`its copy of the image's ${printable(path) || 'files'} cannot be read`);
  }
}

function readPartition(name: string, section: Section): Partition {
  // blkid puts a backslash before what a shell would not take as it is.
  const nameOf = (kind: NameKind): string => textOf(section, NAME_KEYS[kind]).replace(/\\(.)/g, '$1');
  return {
    name,
    number: numberOf(section, 'number'),
    type: textOf(section, 'TYPE'),
    isEsp: ESP_TYPES.includes(textOf(section, 'PART_ENTRY_TYPE')),
    isBiosBoot: textOf(section, 'PART_ENTRY_TYPE') === BIOS_BOOT_TYPE,
    start: numberOf(section, 'PART_ENTRY_OFFSET'),
    sectors: numberOf(section, 'PART_ENTRY_SIZE'),
    names: {
      UUID: nameOf('UUID'),
      PARTUUID: nameOf('PARTUUID'),
      LABEL: nameOf('LABEL'),
      PARTLABEL: nameOf('PARTLABEL'),
    },
    shared: NAME_KINDS.filter(
      (kind) => nameOf(kind) && valuesOf(section, 'shared').includes(NAME_KEYS[kind]),
    ),
    has: valuesOf(section, 'has').map((path) => printable(path)),
    texts: new Map(valuesOf(section, 'text').map(readText)),
    sbat: valuesOf(section, 'sbat').map((line) => printable(line)),
  };
}

export function readPartitions(body: string): PartitionsReport {
  const lines = readLines(body);
  if (lines.filter(([key]) => key.endsWith('.text')).length > LIMITS.imageTexts)
    throw new BadReport(`the image has more than ${LIMITS.imageTexts} files that configure its loader`);
  const [mac, vlan] = [parseMac(textOf(lines, 'uplink.mac')), numberOf(lines, 'uplink.vlan')];
  return {
    efi: textOf(lines, 'efi') === '1',
    sectors: numberOf(lines, 'sectors'),
    partitions: sectionsOf(lines, 'partition').map(([name, section]) => readPartition(name, section)),
    macs: readNics(lines).map((nic) => nic.mac),
    uplink: mac && { mac, vlan: vlan > 0 && vlan < 4095 ? vlan : undefined },
    sbat: valuesOf(lines, 'sbat').map((line) => printable(line)),
    k3s: valuesOf(lines, 'k3s'),
    clockMs: textOf(lines, 'clock') ? numberOf(lines, 'clock') * 1000 : undefined,
  };
}
