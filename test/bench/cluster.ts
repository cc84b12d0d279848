/** What the rows with a cluster share. Everything runs on the loopback of one namespace. */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startAgent } from '../lab/agent.ts';
import { startApiServer } from '../lab/apiserver.ts';
import { eventually } from '../lab/eventually.ts';
import { installKubernetes } from '../lab/install.ts';
import { createNamespace } from '../lab/network.ts';
import type { Host } from '../lab/process.ts';
import { agentKubeconfig } from '../lab/rbac.ts';
import { CLUSTER_PACKAGES } from '../lab/tools.ts';
import { LOOPBACK, macOf } from './wire.ts';

const PRESEED =
  'd-i netcfg/hostname string {{ machine.name }}\nd-i partman-auto/disk string {{ vars.disk }}\n';

/** The programs that a row with a cluster needs. */
export const CLUSTER_PARTS = {
  packages: CLUSTER_PACKAGES,
  install: installKubernetes,
};

/** A typical PXE: arguments, vars, and a file of 2 KB for each machine. */
export function groupOf(index: number, size: number, spec: object = {}) {
  const machines = Array.from({ length: size }, (_, n) => index * size + n).map((n) => ({
    name: `node-${n}`,
    macs: [macOf(n)],
  }));
  return {
    apiVersion: 'pxelet.dev/v1alpha1',
    kind: 'PXE',
    metadata: { name: `group-${index}`, namespace: 'pxelet' },
    spec: {
      boot: {
        kernel: { path: 'kernel' },
        args: ['hostname={{ machine.name }}', 'url={{ urls.base }}preseed.cfg'],
      },
      vars: { disk: '/dev/sda' },
      files: { 'preseed.cfg': PRESEED + 'd-i pkgsel/include string openssh-server\n'.repeat(48) },
      machines,
      ...spec,
    },
  };
}

/** A new API server, and an agent that is connected to it under its own role. */
export async function connectedAgent(
  config: { cluster?: object; [key: string]: unknown } = {},
  given?: Host,
) {
  const host = given ?? (await createNamespace('cluster'));
  const server = await startApiServer({ host });
  const cluster = { ...config.cluster, kubeconfig: await agentKubeconfig(server) };
  const networks = [LOOPBACK];
  const agent = await startAgent({ host, config: { networks, ...config, cluster } });
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
  await eventually(() => agent.logs().some(({ msg }) => msg === 'connected'));
  // An API server holds each create back for 2 s while its CRD is less than 5 s old.
  await sleep(5000);

  return {
    host,
    server,
    agent,
    /** Gives the seconds from `kubectl create` to Ready. */
    async createUntilReady(pxes: object[]): Promise<number> {
      const start = performance.now();
      await server.kubectl(
        ['create', '-f', '-'],
        JSON.stringify({ apiVersion: 'v1', kind: 'List', items: pxes }),
      );
      await server.kubectl([
        'wait',
        '-n',
        'pxelet',
        'pxes',
        '--all',
        '--for=condition=Ready',
        '--timeout=600s',
      ]);
      return (performance.now() - start) / 1000;
    },
    async close(): Promise<void> {
      await agent.stop();
      await server.kill();
    },
  };
}
