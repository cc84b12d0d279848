/** `SITES=50 npm run bench -- fleet` */
import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { HEARTBEAT_MS } from '../../../agent/api/lease.ts';
import { commandToBind, SECRET_ROLES } from '../../../agent/hub/rbac.ts';
import { caKeyOf, type Hub, startHub } from '../../hub/fleet.ts';
import { readAuditLog } from '../../lab/audit.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { installKubernetes } from '../../lab/install.ts';
import type { Namespace } from '../../lab/network.ts';
import { type Process, script } from '../../lab/process.ts';
import { memoryMiB } from '../load.ts';
import type { Row } from '../row.ts';
import { countWanBytes } from '../uplink.ts';

const SITES = Number(process.env.SITES ?? 1000);
const PROCESSES = 4;
/** Long enough for every site to reach its longest backoff. */
const OUTAGE_MS = 20_000;
const IDLE_MS = 2 * HEARTBEAT_MS;
/** The connections of a burst close after 90 s. That happens once, so it must not count as idle traffic. */
const SETTLE_MS = 100_000;
const PATIENCE_MS = 20 * 60_000;

const secondsSince = (startMs: number) => (performance.now() - startMs) / 1000;
const requestsOf = (hub: Hub, prefix: string) =>
  readAuditLog(join(dirname(hub.caFile), 'audit.log')).filter(({ user }) => user?.startsWith(prefix)).length;
const siteRequests = (hub: Hub) => requestsOf(hub, 'pxelet:site:');

const peakMiB = ({ pid }: Process) => memoryMiB(pid, 'VmHWM');

function startSites(hub: Hub, host: Namespace) {
  const folder = tempDir('fleet');
  mkdirSync(join(folder, 'assets'));
  for (const name of ['kernel', 'next']) writeFileSync(join(folder, 'assets', name), name);
  const firstOf = (share: number) => Math.floor((SITES * share) / PROCESSES);
  const workers = Array.from({ length: PROCESSES }, (_, share) => {
    const range = [firstOf(share), firstOf(share + 1) - firstOf(share)].map(String);
    const files = [hub.kubeconfig, hub.caFile, caKeyOf(hub), folder];
    return host.start(script(new URL('../load/fleet-sites.ts', import.meta.url), ...files, ...range));
  });
  return {
    edit: () => workers.forEach((worker) => worker.signal('SIGUSR2')),
    say: (text: string) => Promise.all(workers.map((worker) => worker.waitFor(text, PATIENCE_MS))),
  };
}

async function bytesDuring(host: Namespace, durationMs: number): Promise<number> {
  const counted = await countWanBytes(host);
  await sleep(durationMs);
  return counted();
}

async function untilFleetIsWhole(hub: Hub) {
  await eventually(async () => {
    await sleep(1000);
    return (await hub.get('pxefleet', 'workers')).status.sites.connected === SITES;
  }, PATIENCE_MS);
}

/** A new image and a Secret, in three waves. The machines were found installed, so none is reinstalled. */
async function rollOut(hub: Hub) {
  await hub.kubectl(['create', 'secret', 'generic', 'login', '--from-literal=hash=bench']);
  await hub.kubectl(commandToBind(SECRET_ROLES.read, 'default').split(' ').slice(1));
  const requests = () => siteRequests(hub) + requestsOf(hub, 'system:serviceaccount:kube-system:pxelet-hub');
  const spec = {
    sites: { matchLabels: { fleet: 'bench' } },
    template: { boot: { kernel: { path: 'next' } }, secrets: ['login'] },
    secrets: [{ namespace: 'default', name: 'login' }],
    waves: [1, 10, 100].map((percent) => ({ percent })),
  };
  const status = async () => (await hub.get('pxerollout', 'workers')).status;
  const [before, startedAt] = [requests(), performance.now()];
  const rollout = {
    apiVersion: 'pxelet.dev/v1alpha1',
    kind: 'PXERollout',
    metadata: { name: 'workers' },
    spec,
  };
  await hub.kubectl(['create', '-f', '-'], JSON.stringify(rollout));
  await eventually(async () => {
    await sleep(1000);
    return ['Complete', 'Halted'].includes((await status()).phase);
  }, PATIENCE_MS);
  const { sites, message } = await status();
  if (sites.done < SITES) throw new Error(`${sites.done} sites are done: ${message}`);
  return {
    'seconds to roll out': secondsSince(startedAt),
    'requests/site to roll out': (requests() - before) / SITES,
  };
}

export const fleet: Row = {
  name: 'fleet',
  title: `${SITES} sites of 3 machines on one API server, in a single round: a day of an idle site`,
  unit: 'MB',
  target: 5,
  packages: { 'etcd-server': 'etcd', nftables: 'nft', openssl: 'openssl' },
  install: installKubernetes,
  async measure() {
    if (!Number.isInteger(SITES) || SITES < PROCESSES)
      throw new Error(`SITES takes a whole number from ${PROCESSES}`);
    const hub = await startHub({ controllerManager: false });
    await hub.cli('enroll', 'site-0');
    const controller = await hub.run();
    const { host } = await hub.addUplink();
    const startedAt = performance.now();
    const sites = startSites(hub, host);
    await sites.say('round 0 is in step');
    await untilFleetIsWhole(hub);
    console.log(`  enrolled and synced in ${Math.round(secondsSince(startedAt))} s`);

    await hub.kill();
    sites.edit();
    await Promise.all([sites.say('round 1 is edited'), sleep(OUTAGE_MS)]);
    const beforeReturn = siteRequests(hub);
    // From the server's launch, since it answers some sites before it says that it is ready.
    const returnedAt = performance.now();
    const [startUp, convergence] = await Promise.all(
      [hub.start(PATIENCE_MS), sites.say('round 1 is in step')].map((done) =>
        done.then(() => secondsSince(returnedAt)),
      ),
    );
    console.log(
      `  converged in ${Math.round(convergence)} s, ${Math.round(startUp)} s until the server said that it was ready`,
    );
    await eventually(async () => {
      const pxes = (await hub.get('pxes', '-A')).items;
      const arrived = ({ spec, status }: (typeof pxes)[0]) =>
        spec.vars.round === '1' && status?.observedGeneration === 2;
      return pxes.filter(arrived).length === SITES;
    }, PATIENCE_MS);
    await untilFleetIsWhole(hub);
    const convergenceRequests = siteRequests(hub) - beforeReturn;

    const rollout = await rollOut(hub);
    console.log(
      `  rolled out in ${Math.round(rollout['seconds to roll out'])} s, with ${rollout['requests/site to roll out'].toFixed(1)} requests a site; hub run's peak is ${Math.round(peakMiB(controller))} MiB`,
    );
    // Last, since a site whose PXE names a Secret holds one more watch.
    await sleep(SETTLE_MS);
    const beforeIdle = siteRequests(hub);
    const bytes = await bytesDuring(host, IDLE_MS);
    const idleRequests = siteRequests(hub) - beforeIdle;
    const sample = {
      value: (bytes / SITES / 1e6) * (86_400_000 / IDLE_MS),
      'idle requests/s': idleRequests / (IDLE_MS / 1000),
      'seconds to converge': convergence,
      'requests/site to converge': convergenceRequests / SITES,
      ...rollout,
      'peak MiB of hub run': peakMiB(controller),
    };
    return { pxelet: [sample] };
  },
};
