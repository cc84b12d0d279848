/** A machine without the emulator: udhcpc, atftp and curl ask what a BIOS and iPXE would, in a fraction of a second. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { imageFilesOf } from '../../agent/cli/probe/walk.ts';
import type { Mac } from '../../agent/lib/mac.ts';
import { probeDiscover } from '../../agent/netboot/dhcp/client.ts';
import { OPTION } from '../../agent/netboot/dhcp/options.ts';
import { tempDir } from './cleanup.ts';
import { AGENT_ADDRESS, BRIDGE, type Lan } from './lan.ts';
import { connect, createNamespace } from './network.ts';
import { tool } from './tools.ts';

const ON_LEASE = `#!/bin/sh
[ "$1" = bound ] || exit 0
ip address replace "$ip/$mask" dev "$interface"
echo "file=\${boot_file:-$bootfile}"
`;

/** For udhcpc, the options of firmware at this stage. */
function optionFlags(mac: string, stage: 'pxe' | 'ipxe'): string[] {
  const { options } = probeDiscover({ mac: mac as Mac, arch: 'amd64', firmware: 'bios', stage }, 0);
  const vendor = String(options.get(OPTION.vendorClass));
  for (const code of [OPTION.probe, OPTION.parameterList, OPTION.vendorClass]) options.delete(code);
  return [
    '-V',
    vendor,
    ...[...options].flatMap(([code, value]) => ['-x', `${code}:${value.toString('hex')}`]),
  ];
}

export type StandIn = Awaited<ReturnType<typeof plugInStandIn>>;

export async function plugInStandIn(lan: Lan, mac: string) {
  const host = await createNamespace('machine');
  await connect(host, { name: 'eth0', mac }, lan.switch, { name: mac.replaceAll(':', ''), bridge: BRIDGE });
  const dir = tempDir('machine');
  const [onLease, received] = [join(dir, 'on-lease'), join(dir, 'received')];
  writeFileSync(onLease, ON_LEASE, { mode: 0o755 });
  const curl = (...args: string[]) => host.run(['curl', '-fsS', '--noproxy', '*', '-m', '60', ...args]);

  /** Takes a lease, and gives the boot file that came with it. */
  async function lease(stage: 'pxe' | 'ipxe'): Promise<string> {
    // Whatever -t says, udhcpc gives up after three requests, and an ACK waits for the agent's disk.
    const udhcpc = [tool('busybox'), 'udhcpc', '-fqn', '-t', '20', '-T', '4', '-i', 'eth0', '-s', onLease];
    return /^file=(.*)$/m.exec(await host.run([...udhcpc, ...optionFlags(mac, stage)]))![1];
  }

  async function download(file: string): Promise<Buffer> {
    if (file.startsWith('http://')) await curl('-o', received, file);
    else
      await host.run([
        tool('atftp'),
        '--option',
        'blksize 1432',
        '-g',
        '-r',
        file,
        '-l',
        received,
        AGENT_ADDRESS,
      ]);
    return readFileSync(received);
  }

  /** Up to iPXE's script, which names the image's files if there is one to boot, and `done=URL` if its arguments do. */
  async function loadScript() {
    const loader = await lease('pxe');
    if (loader) await download(loader);
    const script = loader && String(await download(await lease('ipxe')));
    return { files: imageFilesOf(script), done: /done=(\S+)/.exec(script)?.[1] ?? '' };
  }

  /** `image` holds the kernel and the initrds, or nothing if it was sent to its disk. Throws if the boot breaks off. */
  async function boot() {
    const { files, done } = await loadScript();
    const image: Buffer[] = [];
    for (const file of files) image.push(await download(file));
    return { image, done };
  }

  return { host, download, loadScript, boot, report: (url: string) => curl('-d', '', url) };
}
