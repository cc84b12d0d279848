import type { BootClient } from '../../api/machine.ts';
import { grub } from './grub.ts';
import { ipxe } from './ipxe.ts';
import type { BootMethod, BootSource, SystemLoaders } from './method.ts';

/** In order of preference. */
export const BOOT_METHODS: readonly BootMethod[] = [grub, ipxe];

/** For UEFI HTTP boot, a method that cannot go on from there is the last resort. */
const HTTP_BOOT_METHODS = BOOT_METHODS.toSorted((a, b) => Number(b.httpBoot) - Number(a.httpBoot));

/** The first answer that a method gives. */
export function firstAnswer<T>(
  ask: (method: BootMethod) => T | undefined,
  methods = BOOT_METHODS,
): T | undefined {
  return methods.map(ask).find((answer) => answer !== undefined);
}

/** The name of the file that this client should fetch next, if the site has one. */
export function nextFile(client: BootClient, source: BootSource, system: SystemLoaders): string | undefined {
  const methods = client.stage === 'http' ? HTTP_BOOT_METHODS : BOOT_METHODS;
  return firstAnswer((method) => method.nextFile(client, source, system), methods);
}
