/** What a system needs to start from a slot, and to give way to the previous one if it cannot. */
import { initrdField, type Plan } from '../../api/plan.ts';
import { type Arch, EFI } from '../../api/platform.ts';
import { digest } from '../../lib/json.ts';
import { file } from '../plan/render/k3s.ts';
import type { Partition, PartitionsReport } from './report.ts';
import type { Step } from './steps.ts';

/** Puts the installer, shim and GRUB on the boot partition, unless these are there. */
export function bootFilesStep(installer: Plan['assets'], arch: Arch): Step {
  const fields = ['boot.kernel', initrdField(0), 'boot.grub.shim', 'boot.grub.image'];
  const digests = fields.map((field) => installer[field]?.sha256 ?? '');
  return ['boot_files', digest(digests).slice(0, 8), EFI[arch].suffix, ...digests];
}

/** The kernel and Debian's initramfs obey `panic`, and dracut the others. */
export const RESTARTING_ARGUMENTS = 'panic=10 rd.shell=0 rd.emergency=reboot rd.timeout=300';
/** Some of Ubuntu's images take their initrd only at the start after a panic, which a trial never has. */
const AFTER_A_PANIC = /^([ \t]+)if \[ "\$\{initrdfail\}" = 1 \];/gm;
const KERNEL_LINE = /^([ \t]*(?:linux(?:efi|16)?|options)[ \t].*?)([ \t]+---?(?:[ \t].*)?)?$/gm;

/** A loader's config, changed so that a system which cannot start restarts the machine instead of waiting. */
export function restartingOnFailure(path: string, text: string): string {
  const isEntry = path.endsWith('.conf');
  if (!isEntry && !path.endsWith('/grub.cfg')) return text;
  const changed = text
    .replace(AFTER_A_PANIC, '$1if true;')
    .replace(KERNEL_LINE, (line, start: string, end: string = '') =>
      isEntry === start.trim().startsWith('options') ? `${start} ${RESTARTING_ARGUMENTS}${end}` : line,
    );
  if (isEntry || changed === text) return changed;
  if (!/^\s*menuentry\s/m.test(text)) return `${changed}\nreboot\n`;
  // GRUB's `fallback` takes only a number, so its entry comes first, and the image's first is then number 1.
  const choice = 'if [ -z "$default" -o "$default" = 0 ]; then set default=1; fi\nset fallback=0';
  return /^\s*set default="?[1-9]/m.test(text)
    ? changed
    : `menuentry restart { reboot }\n${changed}\n${choice}\n`;
}

const DEFAULT_LOADER = /^\/EFI\/BOOT\/BOOT\w+\.EFI$/i;
const HIDDEN_LOADER = '/EFI/BOOT/SLOT.EFI';

/** Ends the writing of a slot, and tells pxelet's GRUB how to start it. */
export function sealSteps(
  label: string,
  { partitions, efi }: PartitionsReport,
  uefi: { esp: Partition; loader: string } | undefined,
): Step[] | string {
  const core = partitions.find(({ isBiosBoot }) => isBiosBoot);
  const loader = uefi?.loader.replace(DEFAULT_LOADER, HIDDEN_LOADER) ?? '';
  if (efi ? !/^[\w./-]{1,48}$/.test(loader) : !core)
    return `the image has no loader that a slot can start under ${efi ? 'UEFI' : 'BIOS'}`;
  const hidden = uefi?.esp.has.filter((path) => DEFAULT_LOADER.test(path)) ?? [];
  return [
    ...hidden.map((path): Step => ['hide_loader', uefi?.esp.name ?? '', path, HIDDEN_LOADER]),
    ['seal', label, [core?.number, uefi?.esp.number, efi ? loader : ''].join()],
  ];
}

/** The lines that say which generation each loader is: `grub,4,Free Software Foundation`. */
export const generationsIn = (sbat: string[]): string[] =>
  sbat.filter((line) => /^(?!sbat,)[^,]+,\d+,./.test(line));

/**
 * Under Secure Boot, a shim that starts revokes older loaders for good (shim's SBAT.md). It holds two lists, each
 * headed `sbat,1,DATE`, and applies the earlier one by itself.
 */
export function sbatFault({ sbat: inUse, partitions }: PartitionsReport): string | undefined {
  const text = partitions.flatMap(({ sbat }) => sbat).join('\n');
  const lists = text.match(/^sbat,1,\d+(\n[a-z.]+,\d+$)+/gm) ?? [];
  const revoked = lists.sort()[0]?.split('\n').slice(1) ?? [];
  const isRevoked = ([name, generation]: string[]): boolean =>
    revoked.some((line) => line.startsWith(`${name},`) && Number(line.split(',')[1]) > Number(generation));
  const [name, generation] =
    generationsIn(inUse)
      .map((line) => line.split(','))
      .find(isRevoked) ?? [];
  return (
    name &&
    `the image's shim would revoke ${name} of generation ${generation}, which this machine needs to start or to fall back: upgrade the package pxelet-installer, and go by way of an older image if that does not help`
  );
}

/** A shim that apt installs would escape that check, and could revoke the loaders that the agent serves too. */
export const HELD_SHIM = file(
  '/etc/apt/apt.conf.d/99pxelet',
  '// A newer shim can revoke the loaders that this node starts by.\nUnattended-Upgrade::Package-Blacklist { "shim"; };\n',
);
