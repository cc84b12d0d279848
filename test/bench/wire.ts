/** The networks of the benchmark, and the agent with something to serve. */
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type Agent, startAgent } from '../lab/agent.ts';
import { connect, createNamespace } from '../lab/network.ts';
import { pxeNamed } from '../lab/objects.ts';
import type { Host } from '../lab/process.ts';

export const SERVER = '192.0.2.1';

/** An entry for the config's `networks`: DHCP on the loopback interface. */
export const LOOPBACK = { interface: 'lo', dhcp: 'server', range: '127.1.0.1-127.1.0.200' };

/** Each contender gets one of these. Like a cheap NIC, it offloads checksums and TCP segments, but not UDP's. */
export async function createWire() {
  const [server, machines] = [await createNamespace('server'), await createNamespace('machines')];
  await connect(server, { name: 'eth0', address: `${SERVER}/24` }, machines, {
    name: 'eth0',
    address: '192.0.2.10/24',
  });
  for (const end of [server, machines]) {
    await end.run(['ethtool', '--offload', 'eth0', 'tx', 'on', 'tso', 'on', 'tx-udp-segmentation', 'off']);
  }
  // Debian's default. Where the host's is BBR, its pacing timers take most of every server's time.
  await server.ip('route replace 192.0.2.0/24 dev eth0 congctl cubic');
  return { server, machines };
}

/** The MACs are numbered as in load/dhcp.c. */
export function macOf(index: number): string {
  return `02${index.toString(16).padStart(10, '0')}`.match(/../g)!.join(':');
}

/** Gives the agent machines that always boot a kernel of random bytes. Returns the kernel's path. */
export async function applyMachines(agent: Agent, count: number, kernelBytes: number): Promise<string> {
  const kernel = join(agent.assetDir, 'kernel');
  writeFileSync(kernel, randomBytes(kernelBytes), { flush: true });
  const machines = Array.from({ length: count }, (_, index) => ({
    name: `node-${index}`,
    macs: [macOf(index)],
  }));
  await agent.apply(pxeNamed('bench', { policy: 'Always', boot: { kernel: { path: 'kernel' } }, machines }));
  await agent.serving();
  return kernel;
}

/** An agent on a wire of its own, and the path at which each of its machines fetches the kernel. */
export async function serveKernel(count: number, kernelBytes: number) {
  const { server, machines } = await createWire();
  const agent = await startAgent({
    host: server,
    config: { networks: [{ interface: 'eth0', dhcp: 'none' }] },
  });
  const kernel = await applyMachines(agent, count, kernelBytes);
  return { agent, machines, kernel, paths: await kernelPaths(agent, machines, count) };
}

/** Reads the scripts of the first machines. */
export async function kernelPaths(agent: Agent, machines: Host, count: number): Promise<string[]> {
  const scriptUrl = (index: number) =>
    `http://${SERVER}:${agent.httpPort}/${macOf(index).replaceAll(':', '')}/boot.ipxe`;
  const urls = Array.from({ length: count }, (_, index) => scriptUrl(index));
  const scripts = await machines.run(['curl', '-fsS', '--noproxy', '*', ...urls]);
  const paths = [...scripts.matchAll(/^kernel .*?http:\/\/[^/]+\/(\S+)/gm)].map(([, path]) => path);
  if (paths.length !== count) throw new Error(`not every script names a kernel:\n${scripts.slice(0, 1000)}`);
  return paths;
}
