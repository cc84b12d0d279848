/** Tells from a request's options what kind of network boot client sent it. */
import type { BootClient } from '../../api/machine.ts';
import type { Message } from './codec.ts';
import { OPTION, type Options, subOptions, textOption } from './options.ts';

/** The value of option 224 in a request that must leave no trace. */
export const PROBE_MARK = 'pxelet-probe';

type Platform = Pick<BootClient, 'arch' | 'firmware'>;

/** IANA's processor architecture types. RFC 4578 swapped 7 and 9, and x64 firmware sends either. */
const PLATFORMS = new Map<number, Platform>([
  [0, { arch: 'amd64', firmware: 'bios' }],
  [7, { arch: 'amd64', firmware: 'uefi' }],
  [9, { arch: 'amd64', firmware: 'uefi' }],
  [11, { arch: 'arm64', firmware: 'uefi' }],
  [16, { arch: 'amd64', firmware: 'uefi' }],
  [19, { arch: 'arm64', firmware: 'uefi' }],
]);
const OTHER_PLATFORM: Platform = { arch: 'other', firmware: 'uefi' };

/** Sub-options of 175, by which iPXE lists what it was built with. */
export const IPXE_FEATURE = { http: 0x13, bzImage: 0x18, efi: 0x24 } as const;

export function isProbe({ options }: Message): boolean {
  return textOption(options, OPTION.probe) === PROBE_MARK;
}

/** Nothing for a client that only wants an address. */
export function bootClientOf(request: Message): BootClient | undefined {
  const { mac, options } = request;
  const vendor = /^(PXE|HTTP)Client(?::Arch:(\d{5}))?/.exec(textOption(options, OPTION.vendorClass) ?? '');
  if (!vendor) return undefined;
  const listed = options.get(OPTION.architecture);
  const type = listed && listed.length >= 2 ? listed.readUInt16BE() : Number(vendor[2] ?? 0);
  const platform = PLATFORMS.get(type) ?? OTHER_PLATFORM;
  const stage = vendor[1] === 'HTTP' ? 'http' : runsOurScript(options, platform) ? 'ipxe' : 'pxe';
  const uuid = uuidOf(options);
  return { mac, ...(uuid && { uuid }), ...platform, stage, probe: isProbe(request) };
}

/** The user class `iPXE` proves nothing: a card's ROM may be built without HTTP or without Linux images. */
function runsOurScript(options: Options, { firmware }: Platform): boolean {
  const features = subOptions(options, OPTION.ipxe);
  const image = firmware === 'bios' ? IPXE_FEATURE.bzImage : IPXE_FEATURE.efi;
  return features.has(IPXE_FEATURE.http) && features.has(image);
}

/** As SMBIOS keeps it: the first three groups are little-endian. All zeros or all ones mean "none". */
function uuidOf(options: Options): string | undefined {
  const value = options.get(OPTION.uuid);
  if (value?.length !== 17 || value[0] !== 0) return undefined;
  const bytes = Buffer.from(value.subarray(1));
  bytes.subarray(0, 4).swap32();
  bytes.subarray(4, 8).swap16();
  const hex = bytes.toString('hex');
  return /^(0+|f+)$/.test(hex) ? undefined : hex.replace(/(.{8})(.{4})(.{4})(.{4})/, '$1-$2-$3-$4-');
}
