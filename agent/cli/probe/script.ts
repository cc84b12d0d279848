/**
 * The kernel and the initrds that one of our scripts loads: URLs under iPXE, and TFTP names under GRUB.
 * None if it goes to the disk. The kernel's arguments are left out, since they may quote a Secret.
 */
export function imageFilesOf(script: string): string[] {
  const kernel = /^(?:kernel|if linux) ([^\s;]+)/m.exec(script)?.[1];
  const initrds = [...script.matchAll(/^(?:initrd| *if initrd) (.+?)(?: \|\||;)/gm)];
  return kernel ? [kernel, ...initrds.flatMap(([, names = '']) => names.split(' '))] : [];
}
