/** Tells from a request's options what kind of network boot client sent it, and writes such a request for a probe. */
import type { BootClient } from '../../api/machine.ts';
import { type Platform, PLATFORMS } from '../../api/platform.ts';
import { type Message, newMessage } from './codec.ts';
import { encodeOptions, OPTION, type Options, subOptions, textOption } from './options.ts';

/** The value of option 224 in a request that must leave no trace. */
export const PROBE_MARK = 'pxelet-probe';

type ClientPlatform = Pick<BootClient, 'arch' | 'firmware' | 'board'>;

const PLATFORM_BY_TYPE = new Map<number, ClientPlatform>(
  PLATFORMS.flatMap(({ arch, firmware, pxeTypes, httpTypes }) =>
    [...pxeTypes, ...httpTypes].map((type) => [type, { arch, firmware }] as const),
  ),
);
const OTHER_PLATFORM: ClientPlatform = { arch: 'other', firmware: 'uefi' };
const RASPBERRY_PI: ClientPlatform = { ...OTHER_PLATFORM, board: 'Raspberry Pi' };
const U_BOOT: ClientPlatform = { ...OTHER_PLATFORM, board: 'U-Boot' };

/** Sub-options of 175, by which iPXE lists what it was built with. */
const IPXE_FEATURE = { http: 0x13, bzImage: 0x18, efi: 0x24 } as const;

export function isProbe({ options }: Message): boolean {
  return textOption(options, OPTION.probe) === PROBE_MARK;
}

/** Nothing for a client that only wants an address. */
export function bootClientOf(request: Message): BootClient | undefined {
  const { mac, options } = request;
  const vendorClass = textOption(options, OPTION.vendorClass) ?? '';
  const vendor = /^(PXE|HTTP)Client(?::Arch:(\d{5}))?/.exec(vendorClass);
  const listed = options.get(OPTION.architecture);
  const type = listed && listed.length >= 2 ? listed.readUInt16BE() : Number(vendor?.[2] ?? 0);
  if (!vendor) {
    // Firmware without PXE gets no file, but is reported. Some of it sends only an architecture.
    const platform = vendorClass.startsWith('U-Boot')
      ? U_BOOT
      : !PLATFORM_BY_TYPE.has(type) && OTHER_PLATFORM;
    return platform ? { mac, ...platform, stage: 'pxe', probe: isProbe(request) } : undefined;
  }
  const platform =
    type === 0 && isRaspberryPi(request) ? RASPBERRY_PI : (PLATFORM_BY_TYPE.get(type) ?? OTHER_PLATFORM);
  const stage = vendor[1] === 'HTTP' ? 'http' : runsOurScript(options, platform) ? 'ipxe' : 'pxe';
  const uuid = uuidOf(options);
  return { mac, ...(uuid && { uuid }), ...platform, stage, probe: isProbe(request) };
}

/** A Pi's own bootloader claims to be a PC with a BIOS. Newer ones begin their UUID with `RPi4` or `RPi5`. */
function isRaspberryPi({ mac, options }: Message): boolean {
  return (
    /^(b8:27:eb|dc:a6:32|e4:5f:01)/.test(mac) ||
    /^RPi\d/.test(options.get(OPTION.uuid)?.toString('latin1', 1) ?? '')
  );
}

/** The user class `iPXE` proves nothing: a card's ROM may be built without HTTP or without Linux images. */
function runsOurScript(options: Options, { firmware }: ClientPlatform): boolean {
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

export type ProbedClient = Pick<BootClient, 'mac' | 'stage'> & Platform;

/** The DISCOVER that such a client sends, marked so that the agent answers it and keeps no trace. */
export function probeDiscover({ mac, arch, firmware, stage }: ProbedClient, xid: number): Message {
  const http = stage === 'http';
  const platform = PLATFORMS.find((one) => one.arch === arch && one.firmware === firmware);
  const type = platform?.[http ? 'httpTypes' : 'pxeTypes'][0] ?? 0;
  const vendor = `${http ? 'HTTP' : 'PXE'}Client:Arch:${String(type).padStart(5, '0')}:UNDI:002001`;
  const wanted = [OPTION.netmask, OPTION.router, OPTION.vendorSpecific, OPTION.vendorClass, OPTION.bootFile];
  const options: Options = new Map([
    [OPTION.parameterList, Buffer.from(wanted)],
    [OPTION.architecture, Buffer.of(0, type)],
    [OPTION.networkInterface, Buffer.of(1, 2, 1)],
    [OPTION.vendorClass, Buffer.from(vendor)],
    [OPTION.probe, Buffer.from(PROBE_MARK)],
  ]);
  if (stage === 'ipxe') {
    options.set(OPTION.userClass, Buffer.from('iPXE'));
    options.set(OPTION.ipxe, encodeOptions(Object.values(IPXE_FEATURE).map((code) => [code, Buffer.of(1)])));
  }
  return newMessage({ type: 'discover', xid, mac, broadcast: true, options });
}
