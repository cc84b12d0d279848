/** A site in this process: a real store, real assets, real TFTP and HTTP on loopback, and a clock that a test can move. */
import { setMaxListeners } from 'node:events';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { type KnownNode, type KnownVolume, VOLUME_KINDS } from '../../agent/api/cluster.ts';
import { configSchema } from '../../agent/api/config.ts';
import type { RunningAgent } from '../../agent/daemon/admin/agent.ts';
import { operationsOf } from '../../agent/daemon/admin/operations.ts';
import { formatProblem } from '../../agent/lib/input/problems.ts';
import { sleep } from '../../agent/lib/wait.ts';
import type { FileBoot } from '../../agent/netboot/contract.ts';
import { fileBoot } from '../../agent/netboot/files.ts';
import { httpService } from '../../agent/netboot/http/server.ts';
import { tftpService } from '../../agent/netboot/tftp/server.ts';
import { createPower, type Power } from '../../agent/daemon/power.ts';
import { openAssets } from '../../agent/assets/assets.ts';
import { learnFromMachines } from '../../agent/peers/machines.ts';
import { createSite, type Site } from '../../agent/site/site.ts';
import { type Database, openDatabase } from '../../agent/site/store/database.ts';
import { createStore } from '../../agent/site/store/store.ts';
import { defer, tempDir } from '../lab/cleanup.ts';
import { eventually } from '../lab/eventually.ts';
import { freePort } from '../lab/process.ts';
import { link, recorder, run, settableLinks } from '../netboot/served.ts';

const FILES = ['kernel', 'initrd', 'kernel-2', 'live', 'shim', 'grub', 'ipxe', 'disk.img'];
const file = (path: string) => ({ path });

export const BOOT = {
  kernel: file('kernel'),
  initrds: [file('initrd')],
  args: ['name={{ machine.name }}', 'done={{ urls.done }}'],
  ipxe: { bios: file('ipxe'), uefi: file('ipxe') },
};
export const GRUB = { shim: file('shim'), image: file('grub') };

export const SSH_KEY = `ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI${'A'.repeat(43)}`;

export const macOf = (n: number) =>
  `52:54:00:00:${(0x10000 + n).toString(16).slice(1).replace(/^../, '$&:')}`;
export const machine = (n: number, more: object = {}) => ({ name: `node-${n}`, macs: [macOf(n)], ...more });

export function pxe(spec: object = {}, name = 'workers') {
  return {
    apiVersion: 'pxelet.dev/v1alpha1',
    kind: 'PXE',
    metadata: { name },
    spec: { boot: BOOT, machines: [machine(1)], ...spec },
  };
}

export const secret = (name: string, stringData: object) => ({
  apiVersion: 'v1',
  kind: 'Secret',
  metadata: { name },
  stringData,
});

/** The planner leaves a copy to the background after 5 s, and on a busy disk any copy may take that long. */
function settleAfterCopies({ planner, signal }: Site): void {
  const { settled } = planner;
  const isCopying = () =>
    planner
      .outcomes()
      .flatMap(({ awaited }) => awaited)
      .some(({ reason = '' }) => /^it is being (copied|unpacked)/.test(reason));
  planner.settled = async () => {
    for (await settled(); !signal.aborted && isCopying(); await settled()) await sleep(50, signal);
  };
}

export type TestSite = Awaited<ReturnType<typeof startSite>>;

/** `beside` runs with each start, until the signal aborts. Each asset file holds its own name. */
export async function startSite(settings: object = {}, beside?: (site: Site, power: Power) => Promise<void>) {
  const dir = tempDir('site');
  const [stateDir, assetDir] = [join(dir, 'state'), join(dir, 'assets')];
  mkdirSync(assetDir);
  for (const name of FILES) writeFileSync(join(assetDir, name), name);
  const port = await freePort();
  const config = configSchema.parse({ stateDir, assetDirs: [assetDir], http: { port }, ...settings });
  const { parts, seen } = recorder({});
  const { log, count } = parts;
  const links = settableLinks(link('lo', '127.0.0.1', 8));
  const skew = { wall: 0, monotonic: 0 };
  const clock = { now: () => Date.now() + skew.wall, monotonic: () => performance.now() + skew.monotonic };
  let now: { site: Site; power: Power; files: FileBoot; db: Database; stop(): Promise<void> };

  async function start() {
    const stopping = new AbortController();
    const { signal } = stopping;
    setMaxListeners(0, signal);
    const db = openDatabase(stateDir);
    const store = createStore(db, clock);
    const assets = openAssets({ ...config, store: store.assets, clock, log, env: {} });
    const site = createSite({ config: () => config, store, assets, links, clock, log, signal });
    settleAfterCopies(site);
    const power = createPower(site, 100);
    const tasks = [assets.run(signal, () => {}), beside?.(site, power)];
    now = {
      site,
      power,
      files: fileBoot(site, power),
      db,
      async stop() {
        stopping.abort();
        await Promise.all([...tasks, site.planner.settled()]);
        db.close();
      },
    };
    site.resync();
    await site.planner.settled();
  }

  await start();
  defer(() => now.stop());
  const boot: FileBoot = {
    keyFor: (name) => now.files.keyFor!(name),
    open: (request) => now.files.open(request),
    shareOfReport: (request) => now.files.shareOfReport!(request),
    report: (request, body) => now.files.report(request, body),
  };
  await run(httpService({ links, boot, port, log, count }));
  await run(tftpService({ links, boot, port, log, count }));
  const ask = () => operationsOf(now as unknown as RunningAgent);
  const ready = (name = 'workers') =>
    ask()
      .pxes()
      .find(({ metadata }) => metadata.name === name)!.status.conditions[0];

  return {
    stateDir,
    assetDir,
    /** Of both TFTP and HTTP. */
    port,
    links,
    skew,
    logs: seen.logs,
    site: () => now.site,
    db: () => now.db,
    /** What the commands call. */
    ask,
    stop: () => now.stop(),
    async restart(whileDown?: () => void) {
      await now.stop();
      whileDown?.();
      await start();
    },
    async apply(...documents: object[]) {
      const { findings, pxes } = await ask().apply({ documents });
      if (findings.length) throw new Error(findings.map(formatProblem).join('\n'));
      return pxes[0];
    },
    /** Changes the config of the site's network. */
    setNetwork(fields: object) {
      const [current] = links.current();
      links.set({ ...current, network: { ...current.network, ...fields } });
    },
    /** Stores a spec without validation, as if it came from a peer. */
    async receive({ metadata, spec }: ReturnType<typeof pxe>) {
      now.site.store.pxes.save(metadata.name, spec, 'cluster');
      await now.site.planner.settled();
    },
    /** Takes in the status of machines, as if a peer had it. */
    learn(peer: 'cluster' | 'hub', statuses: Record<string, object>) {
      const objects = Object.entries(statuses).map(([name, status]) => ({ metadata: { name }, status }));
      learnFromMachines(now.site, peer, objects as never);
    },
    /** Shows the agent a cluster of these Nodes and volumes. */
    seeCluster(nodes: KnownNode[], volumes: KnownVolume[] = []) {
      const { machines } = now.site;
      for (const kind of VOLUME_KINDS)
        machines.volumesListed(
          kind,
          volumes.filter((volume) => volume.kind === kind),
        );
      machines.nodesListed(nodes);
    },
    pass(ms: number) {
      skew.wall += ms;
      skew.monotonic += ms;
      now.site.machines.tick();
    },
    status: (name = 'node-1') =>
      ask()
        .machines()
        .find(({ metadata }) => metadata.name === name)!.status,
    /** A PXE's Ready condition. */
    ready,
    /** Waits until the PXE `workers` is Ready. */
    untilReady: () =>
      eventually(() => {
        const { status, message } = ready();
        if (status !== 'True') throw new Error(`the PXE is not Ready: ${message}`);
      }),
  };
}
