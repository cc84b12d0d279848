import type { Asset } from '../api/asset.ts';
import type { BootClient } from '../api/machine.ts';
import { IPXE_SCRIPT } from '../site/render/paths.ts';
import type { Plan } from '../site/render/plan.ts';
import type { BootSite } from './port.ts';

const IPXE_FILE = { bios: 'undionly.kpxe', uefi: 'snponly.efi' };

/** shim looks for GRUB beside itself, under this name. */
const efiName = (program: 'shim' | 'grub', { spec }: Plan): string =>
  `${program}${spec.boot.arch === 'amd64' ? 'x64' : 'aa64'}.efi`;

/** The loaders that a plan offers, by the names that they are served under. */
export function loadersOf(site: Pick<BootSite, 'systemIpxe'>, plan: Plan): Map<string, Asset> {
  const { assets, spec } = plan;
  const loaders: [string, Asset | undefined][] = [
    [IPXE_FILE.bios, assets['boot.ipxe.bios'] ?? site.systemIpxe(spec.boot.arch, 'bios')],
    [IPXE_FILE.uefi, assets['boot.ipxe.uefi'] ?? site.systemIpxe(spec.boot.arch, 'uefi')],
    [efiName('shim', plan), assets['boot.grub.shim']],
    [efiName('grub', plan), assets['boot.grub.image']],
  ];
  return new Map(loaders.filter((entry): entry is [string, Asset] => entry[1] !== undefined));
}

/** The name of the file that this client should fetch next, if the site has one. */
export function nextFile(
  site: Pick<BootSite, 'systemIpxe'>,
  plan: Plan,
  { firmware, stage }: BootClient,
): string | undefined {
  const ipxe = IPXE_FILE[firmware];
  const hasIpxe = loadersOf(site, plan).has(ipxe);
  // Distributions' signed GRUBs cannot go on from an HTTP boot, so iPXE is that client's better chance.
  if (firmware === 'uefi' && plan.spec.boot.grub && !(stage === 'http' && hasIpxe))
    return efiName('shim', plan);
  if (stage === 'ipxe') return IPXE_SCRIPT;
  return hasIpxe ? ipxe : undefined;
}

export const isIpxe = (file: string): boolean => Object.values(IPXE_FILE).includes(file);

/** shim and GRUB ask for these on every boot, and do without them. */
export const isOptionalFile = (file: string): boolean =>
  /(^|\/)(revocations\w*\.efi|shim_certificate\w*\.efi|\w+\.lst)$/.test(file);
