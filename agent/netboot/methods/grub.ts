/** A distribution's signed shim and GRUB, for UEFI with or without Secure Boot. */
import { EFI } from '../../api/platform.ts';
import { GRUB_REDIRECT, grubDiskConfig } from '../../site/render/grub.ts';
import { GRUB_CONFIG } from '../../site/render/paths.ts';
import type { Plan } from '../../site/render/plan.ts';
import type { BootMethod } from './method.ts';

/** shim looks for GRUB beside itself, under this name. */
const efiName = (program: 'shim' | 'grub', { spec }: Plan): string =>
  `${program}${EFI[spec.boot.arch].suffix}.efi`;

export const grub: BootMethod = {
  script: GRUB_CONFIG,
  secureBoot: true,
  httpBoot: false,
  loader(file, plan) {
    if (file === efiName('shim', plan)) return plan.assets['boot.grub.shim'];
    return file === efiName('grub', plan) ? plan.assets['boot.grub.image'] : undefined;
  },
  nextFile: ({ firmware }, plan) =>
    firmware === 'uefi' && plan.spec.boot.grub ? efiName('shim', plan) : undefined,
  diskScript: ({ plan, machine }) => grubDiskConfig(plan.spec.boot.arch, machine.localBoot),
  // A signed GRUB reads its config from a built-in path. That config sends it on to its machine's own.
  fixedFile: ({ under, file }) =>
    file.endsWith(`/${GRUB_CONFIG}`) || (under === 'root' && file === GRUB_CONFIG)
      ? GRUB_REDIRECT
      : undefined,
  optionalFiles: /(^|\/)(revocations\w*\.efi|shim_certificate\w*\.efi|\w+\.lst)$/,
};
