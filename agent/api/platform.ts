/** The architectures and kinds of firmware that pxelet boots. */
export const ARCHES = ['amd64', 'arm64'] as const;
export const FIRMWARES = ['uefi', 'bios'] as const;

export type Arch = (typeof ARCHES)[number];
export type Firmware = (typeof FIRMWARES)[number];

export interface Platform {
  arch: Arch;
  firmware: Firmware;
}

/**
 * The combinations that exist, with the IANA architecture types that they send in DHCP option 93, for PXE and
 * for HTTP boot. RFC 4578 swapped 7 and 9, so x64 firmware sends either.
 */
export const PLATFORMS: readonly (Platform & { pxeTypes: number[]; httpTypes: number[] })[] = [
  { arch: 'amd64', firmware: 'uefi', pxeTypes: [7, 9], httpTypes: [16] },
  { arch: 'amd64', firmware: 'bios', pxeTypes: [0], httpTypes: [] },
  { arch: 'arm64', firmware: 'uefi', pxeTypes: [11], httpTypes: [19] },
];

/** How UEFI marks a program's architecture: at the end of its name, and in its PE header. */
export const EFI: Record<Arch, { suffix: string; peMachine: number }> = {
  amd64: { suffix: 'x64', peMachine: 0x8664 },
  arm64: { suffix: 'aa64', peMachine: 0xaa64 },
};

export function firmwaresOf(arch: Arch): Firmware[] {
  return PLATFORMS.filter((platform) => platform.arch === arch).map(({ firmware }) => firmware);
}
