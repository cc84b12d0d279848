/** A machine that boots with real clients: busybox's DHCP, atftp and curl. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { tempDir } from '../../lab/cleanup.ts';
import { BRIDGE, type Lan } from '../../lab/lan.ts';
import { connect, createNamespace } from '../../lab/network.ts';
import { pxeNamed } from '../../lab/objects.ts';

const ASSETS = { 'loader.kpxe': 'a loader', linux: 'a kernel' };
const ON_LEASE = `#!/bin/sh
[ "$1" = bound ] && ip address replace "$ip/$mask" dev eth0 && echo "leased $siaddr $boot_file"
`;

export const macOf = (number: number) => `52:54:00:00:06:0${number}`;

export function putAssets(folder: string): void {
  for (const [name, text] of Object.entries(ASSETS)) writeFileSync(join(folder, name), text, { mode: 0o644 });
}

/** A PXE of the machines node-N. */
export function pxeOf(name: string, numbers: number[], spec = {}) {
  return pxeNamed(name, {
    boot: {
      kernel: { path: 'linux' },
      args: ['done={{ urls.done }}'],
      ipxe: { bios: { path: 'loader.kpxe' } },
    },
    machines: numbers.map((number) => ({
      name: `node-${number}`,
      macs: [macOf(number)],
      address: `192.0.2.1${number}`,
    })),
    ...spec,
  });
}

export async function plugIn(lan: Lan, number: number, httpPort = 8069) {
  const mac = macOf(number);
  const host = await createNamespace('machine');
  await connect(host, { name: 'eth0', mac }, lan.switch, { name: `port${number}`, bridge: BRIDGE });
  const [onLease, loader] = ['on-lease', 'loader'].map((name) => join(tempDir('machine'), name));
  writeFileSync(onLease, ON_LEASE, { mode: 0o755 });
  const curl = (...args: string[]) => host.attempt(['curl', '-fsS', '-m', '30', '--noproxy', '*', ...args]);

  /** Says what it ended up running. */
  async function boot(): Promise<'image' | 'disk'> {
    const asFirmware = ['-V', 'PXEClient:Arch:00000:UNDI:002001', '-x', '0x5d:0000'];
    // Whatever -t says, udhcpc gives up after three requests, and an ACK waits for the agent's disk.
    const lease = await host.run([
      ...'busybox udhcpc -i eth0 -f -q -n -t 30 -T 4 -s'.split(' '),
      onLease,
      ...asFirmware,
    ]);
    const [, server, file] = /leased (\S+) (\S*)/.exec(lease)!;
    if (!file) return 'disk';
    await host.run(['atftp', '--get', '--remote-file', file, '--local-file', loader, server]);
    expect(readFileSync(loader, 'utf8')).toBe(ASSETS['loader.kpxe']);

    const { stdout: script } = await curl(
      `http://${server}:${httpPort}/${mac.replaceAll(':', '')}/boot.ipxe`,
    );
    expect(script).toMatch(/^#!ipxe/);
    const [, kernelUrl, doneUrl] = /^kernel (\S+) done=(\S+)/m.exec(script) ?? [];
    const kernel = kernelUrl && (await curl(kernelUrl));
    // The script falls back to the disk if the kernel does not arrive whole.
    if (!kernel || kernel.code !== 0) return 'disk';
    expect(kernel.stdout).toBe(ASSETS.linux);
    expect((await curl('--data', '', doneUrl)).code).toBe(0);
    return 'image';
  }

  return { boot };
}
