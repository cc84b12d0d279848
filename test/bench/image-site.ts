/** An agent that takes in disk images, and what that costs it. */
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { startAgent } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { local } from '../lab/process.ts';
import { tool } from '../lab/tools.ts';
import { imagePxe, standInInstaller } from '../site/installer/box.ts';
import { isReady } from './is-ready.ts';

export const MB = 1e6;
/** Where the root lies in the lab's `cloud` image. */
const ROOT_OFFSET = 20 * 2 ** 20;

export const shell = (command: string, ...args: string[]) => local.run(['sh', '-c', command, ...args]);
export const sizeInZstd = async (file: string) => Number(await shell('zstd -3 -c "$0" | wc -c', file));

export async function asQcow2(raw: string): Promise<string> {
  const file = join(tempDir('image'), 'debian.qcow2');
  await local.run(['qemu-img', 'convert', '-f', 'raw', '-O', 'qcow2', raw, file]);
  return file;
}

/** A copy of the `cloud` image, with one more file: the start of Node's own program. */
export async function withAddedFile(raw: string, bytes: number): Promise<string> {
  const dir = tempDir('image');
  const [copy, added] = [join(dir, 'raw'), join(dir, 'added')];
  await shell('cp "$0" "$1" && head -c "$2" "$3" >"$4"', raw, copy, String(bytes), process.execPath, added);
  await local.run([
    tool('debugfs'),
    '-w',
    '-R',
    `write ${added} /usr/bin/added`,
    `${copy}?offset=${ROOT_OFFSET}`,
  ]);
  return copy;
}

export async function startImageAgent(assetDirs: string[] = []) {
  const agent = await startAgent({ config: { installerDir: standInInstaller(), assetDirs } });
  return {
    agent,
    async takeIn(source: object): Promise<void> {
      await agent.apply(imagePxe({}, { source }));
      await eventually(() => isReady(agent.stateDir), 600_000);
    },
    /** The agent deletes unused assets after each plan. The restart makes sure that it has done so. */
    async storedBytes(): Promise<number> {
      await agent.restart();
      await agent.serving();
      return parseInt(await local.run(['du', '-sB1', join(agent.stateDir, 'assets')]));
    },
    /** Includes the child processes that have exited. */
    cpuSeconds(): number {
      const fields = readFileSync(`/proc/${agent.process().pid}/stat`, 'utf8').split(') ')[1].split(' ');
      return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks) / 100, 0);
    },
  };
}
