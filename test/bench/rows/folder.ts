import { randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { startAgent } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { createNamespace } from '../../lab/network.ts';
import { local } from '../../lab/process.ts';
import { groupOf } from '../cluster.ts';
import { isReady } from '../is-ready.ts';
import { cpuSeconds, memoryMiB } from '../load.ts';
import { type Row, takeTurns } from '../row.ts';
import { dhcpLatencies } from '../silence.ts';
import { LOOPBACK } from '../wire.ts';

const [FOLDERS, FILES_EACH, FILE_BYTES] = [200, 200, 4096];
const WITH_FOLDER = { assets: { mirror: { path: 'mirror/' } } };

/** Holds a kernel, and the folder `mirror`. */
async function makeAssetDir(): Promise<string> {
  const dir = tempDir('assets');
  writeFileSync(join(dir, 'kernel'), 'kernel');
  for (let folder = 0; folder < FOLDERS; folder++) {
    mkdirSync(join(dir, `mirror/${folder}`), { recursive: true });
    for (let file = 0; file < FILES_EACH; file++)
      writeFileSync(join(dir, `mirror/${folder}/${file}.deb`), randomBytes(FILE_BYTES));
  }
  await local.run(['sync', '-f', dir]);
  return dir;
}

async function agentWith(assetDir: string) {
  const host = await createNamespace('folder');
  const networks = [LOOPBACK];
  const agent = await startAgent({ host, config: { networks, assetDirs: [assetDir] } });
  await agent.apply(groupOf(0, 10));
  async function apply(spec: object): Promise<void> {
    await agent.apply(groupOf(0, 10, spec));
    await eventually(() => isReady(agent.stateDir), 250_000);
  }
  return { host, agent, apply };
}

async function seconds(work: () => Promise<unknown>): Promise<number> {
  const startMs = performance.now();
  await work();
  return (performance.now() - startMs) / 1000;
}

export const folderImport: Row = {
  name: 'folder-import',
  title: 'A folder of 40,000 files of 4 KiB, from apply to Ready, against "cp -r" and sha256sum',
  unit: 's',
  target: 3,
  async measure(rounds) {
    const dir = await makeAssetDir();
    return takeTurns(Math.min(rounds, 3), {
      async pxelet() {
        const { host, agent, apply } = await agentWith(dir);
        const { pid } = agent.process();
        const cpuBefore = cpuSeconds(pid);
        let value = 0;
        const latencies = await dhcpLatencies(
          host,
          async () => (value = await seconds(() => apply(WITH_FOLDER))),
        );
        const figures = { cpuSeconds: cpuSeconds(pid) - cpuBefore, peakMiB: memoryMiB(pid, 'VmHWM') };
        await agent.stop();
        return { value, ...figures, slowestDhcpMs: latencies.at(-1)! };
      },
      async coreutils() {
        const copy = tempDir('copy');
        const command = 'cp -r "$0/mirror" "$1" && find "$1" -type f -exec sha256sum {} + >/dev/null';
        const value = await seconds(() => local.run(['sh', '-c', command, dir, copy]));
        // The copy is not durable yet. That is not counted, and the next contender must not pay for it.
        return { value, laterSyncSeconds: await seconds(() => local.run(['sync', '-f', copy])) };
      },
    });
  },
};

export const folderEdit: Row = {
  name: 'folder-edit',
  title: 'An edit of a PXE that has that folder, against one that has none',
  unit: 's',
  // The two should be equally fast. The margin allows for noise.
  target: 1.2,
  async measure(rounds) {
    const dir = await makeAssetDir();
    async function editor(spec: object) {
      const { agent, apply } = await agentWith(dir);
      await apply(spec);
      return async (round: number) => {
        const edit = groupOf(0, 11 + round, spec);
        const cpuBefore = cpuSeconds(agent.process().pid);
        const value = await seconds(() => agent.apply(edit));
        // The agent rescans the folder after the edit. The wait keeps that out of the other contender's time.
        await sleep(3000);
        return { value, cpuSeconds: cpuSeconds(agent.process().pid) - cpuBefore };
      };
    }
    return takeTurns(rounds, { folder: await editor(WITH_FOLDER), none: await editor({}) });
  },
};
