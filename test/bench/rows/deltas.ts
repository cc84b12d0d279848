/** What a site that has one image downloads for the next. */
import { createReadStream, readdirSync, readFileSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { serve } from '../../assets/asset-store.ts';
import { PXELET } from '../../lab/agent.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { diskImage, patchedCloudImage } from '../../lab/images.ts';
import { local } from '../../lab/process.ts';
import { asQcow2, MB, shell, sizeInZstd, startImageAgent, withAddedFile } from '../image-site.ts';
import { memoryMiB } from '../load.ts';
import { once, type Row, type Sample } from '../row.ts';

const PARTS = {
  packages: {
    'qemu-utils': 'qemu-img',
    zstd: 'zstd',
    e2fsprogs: 'debugfs',
    casync: 'casync',
    xdelta3: 'xdelta3',
  },
  install: async () => void [await diskImage('cloud'), await patchedCloudImage()],
};

function memoryWithChildren(pid: number): number {
  const nameOf = (one: number) => readFileSync(`/proc/${one}/comm`, 'utf8');
  const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'utf8').match(/\d+/g) ?? [];
  return children.map(Number).reduce(
    (sum, child) => {
      try {
        // Until it has started its program, a child has the agent's own pages.
        return nameOf(child) === nameOf(pid) ? sum : sum + memoryMiB(child, 'VmRSS');
      } catch {
        return sum; // It has ended.
      }
    },
    memoryMiB(pid, 'VmRSS'),
  );
}

/** Both are published as qcow2 files. The figures reach from the edit until the PXE is Ready. */
async function update(oldRaw: string, nextRaw: string): Promise<Sample> {
  const www = tempDir('www');
  let [bytes, peakMiB] = [0, 0];
  const { url, requests } = await serve((request, response) => {
    const { size } = statSync(join(www, request.url));
    bytes += size;
    createReadStream(join(www, request.url)).pipe(response.writeHead(200, { 'content-length': size }));
  });
  const publish = async (raw: string) =>
    JSON.parse(
      await local.run([...PXELET, 'publish', await asQcow2(raw), '--to', www, '--url', url, '-o', 'json']),
    );
  const [old, next] = [await publish(oldRaw), await publish(nextRaw)];
  const site = await startImageAgent();
  await site.takeIn(old);
  const storedBefore = await site.storedBytes();

  bytes = requests.length = 0;
  const [{ pid }, cpuBefore] = [site.agent.process(), site.cpuSeconds()];
  const watch = setInterval(() => (peakMiB = Math.max(peakMiB, memoryWithChildren(pid))), 10);
  await site.takeIn(next).finally(() => clearInterval(watch));
  const cpuSeconds = site.cpuSeconds() - cpuBefore;
  const storedMB = ((await site.storedBytes()) - storedBefore) / MB;
  return { value: bytes / MB, requests: requests.length, peakMiB, cpuSeconds, storedMB };
}

/** A quarter of its default, which saves bytes and costs requests. */
const CASYNC_CHUNKS = '--chunk-size=16384';

/** The index, and the chunks that the old image lacks. */
async function casync(old: string, next: string): Promise<Sample> {
  const cwd = tempDir('casync');
  const chunks = () =>
    readdirSync(join(cwd, 'default.castr'), { recursive: true, encoding: 'utf8' })
      .filter((name) => name.endsWith('.cacnk'))
      .map((name) => join(cwd, 'default.castr', name));
  await local.run(['casync', 'make', CASYNC_CHUNKS, 'old.caibx', old], { cwd });
  const had = new Set(chunks().map((path) => basename(path)));
  await local.run(['casync', 'make', CASYNC_CHUNKS, 'next.caibx', next], { cwd });
  const fetched = [join(cwd, 'next.caibx'), ...chunks().filter((path) => !had.has(basename(path)))];
  return {
    value: fetched.reduce((sum, path) => sum + statSync(path).size, 0) / MB,
    requests: fetched.length,
  };
}

async function xdelta3(old: string, next: string): Promise<Sample> {
  const best = `xdelta3 -9 -S lzma -B ${2 ** 30} -W ${2 ** 24} -c -s "$0" "$1" | wc -c`;
  return { value: Number(await shell(best, old, next)) / MB };
}

const pair = async () => [await diskImage('cloud'), await patchedCloudImage()] as const;
/** It takes minutes, so its rows share one run. */
const month = once(async () => update(...(await pair())));

const against = (name: string, peer: typeof casync, target: number): Row => ({
  ...PARTS,
  name: `delta-${name}`,
  title: `Bytes for a month of Debian's updates, against ${name}`,
  unit: 'MB',
  target,
  measure: async (rounds) => ({ pxelet: [await month(rounds)], [name]: [await peer(...(await pair()))] }),
});

const memory: Row = {
  ...PARTS,
  name: 'delta-memory',
  title: 'Peak memory of the agent and its children, from that download until the image serves',
  unit: 'MiB',
  target: 200,
  measure: async (rounds) => ({ pxelet: [{ value: (await month(rounds)).peakMiB }] }),
};

const addedFile: Row = {
  ...PARTS,
  name: 'delta-file',
  title: 'Bytes after one added file of 1 MB, against the whole image in zstd',
  unit: 'MB',
  target: 0.01,
  async measure() {
    const old = await diskImage('cloud');
    const next = await withAddedFile(old, MB);
    return { pxelet: [await update(old, next)], whole: [{ value: (await sizeInZstd(next)) / MB }] };
  },
};

export const deltaRows = [against('casync', casync, 0.5), against('xdelta3', xdelta3, 1), memory, addedFile];
