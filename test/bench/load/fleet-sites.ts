/**
 * Usage: ADMIN_KUBECONFIG CA_CERT CA_KEY FOLDER FIRST COUNT. Enrols and runs simulated sites: the agent's own
 * store, planner and hub peer, without its boot services. SIGUSR2 makes an edit at each of them.
 */
import { on } from 'node:events';
import { mkdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Sqlite from 'better-sqlite3';
import pLimit from 'p-limit';
import { configSchema } from '../../../agent/api/config.ts';
import { userOf } from '../../../agent/api/enrolment.ts';
import { enrollSite, issueBootstrap } from '../../../agent/hub/enroll.ts';
import { connect, type KubeClient } from '../../../agent/kube/client.ts';
import { loadKubeconfig } from '../../../agent/kube/kubeconfig.ts';
import { systemClock as clock } from '../../../agent/lib/clock.ts';
import type { Log } from '../../../agent/lib/log.ts';
import { hubAdapter } from '../../../agent/peers/hub/adapter.ts';
import { credentialPath, writeCredential } from '../../../agent/peers/hub/credential-file.ts';
import { runPeer } from '../../../agent/peers/peer.ts';
import { openAssets } from '../../../agent/assets/assets.ts';
import { pxeNamed } from '../../lab/objects.ts';
import { commandsOf } from '../../site/commands.ts';
import { createSite, type Site } from '../../../agent/site/site.ts';
import { peersBehind } from '../../../agent/site/status/pxe.ts';
import { migrate } from '../../../agent/site/store/migrations/index.ts';
import { createStore } from '../../../agent/site/store/store.ts';
import { issue } from '../../lab/pki.ts';
import { macOf } from '../wire.ts';

const [admin, cert, key, folder, first, count] = process.argv.slice(2);
const MACHINES = 3;
const quiet = () => {};
const log: Log = { debug: quiet, info: quiet, warn: quiet, error: console.error, child: () => log };

/** The lab's CA signs at once. The hub's signer takes 20 requests a second, and enrolment is not what is measured. */
async function enrol(client: KubeClient, name: string) {
  const stateDir = join(folder, name);
  const kubeconfig = join(stateDir, 'bootstrap');
  mkdirSync(stateDir);
  const identity = await enrollSite(client, name, { fleet: 'bench' });
  const bootstrap = await issueBootstrap(client, identity, { server: client.server, ttlMs: 3_600_000 });
  writeFileSync(kubeconfig, JSON.stringify(bootstrap.kubeconfig));
  const pair = await issue(stateDir, 'site', `/CN=${userOf(identity)}`, { cert, key });
  const [keyPem, certPem] = [pair.key, pair.cert].map((file) => readFileSync(file, 'utf8'));
  await writeCredential(credentialPath(stateDir), await loadKubeconfig(kubeconfig), { keyPem, certPem });
  return configSchema.parse({
    stateDir,
    assetDirs: [join(folder, 'assets')],
    hub: { kubeconfig, site: name },
  });
}

async function edit(site: Site, index: number, round: number) {
  const machines = Array.from({ length: MACHINES }, (_, n) => ({
    name: `node-${n}`,
    macs: [macOf(index * MACHINES + n)],
    installed: true,
  }));
  const spec = { boot: { kernel: { path: 'kernel' } }, vars: { round: String(round) }, machines };
  const documents = [pxeNamed('workers', spec)];
  const { findings } = await commandsOf(site).apply({ documents });
  if (findings.length) throw new Error(JSON.stringify(findings));
}

async function simulate(client: KubeClient, index: number) {
  const config = await enrol(client, `site-${index}`);
  const db = new Sqlite(':memory:');
  migrate(db);
  const store = createStore(db, clock);
  const { signal } = new AbortController();
  const assets = openAssets({ ...config, store: store.assets, clock, log });
  const links = { current: () => [], onChange: quiet };
  const site = createSite({ config: () => config, store, assets, links, clock, log, signal });
  await edit(site, index, 0);
  void runPeer(site, hubAdapter(site), { name: `box-${index}`, machineId: '' })(signal, quiet);
  await until(() => inStep(site));
  return site;
}

const inStep = (site: Site) =>
  site.peers.get('hub')!.link === 'connected' &&
  peersBehind(site, site.store.pxes.get('workers')!).length === 0;

async function until(done: () => boolean) {
  while (!done()) await sleep(100);
}

const edits = on(process, 'SIGUSR2');
const enrolling = new AbortController();
const client = await connect(admin, enrolling.signal, { connectMs: 120_000, silenceMs: 120_000 });
const slots = pLimit(8);
const indexes = Array.from({ length: Number(count) }, (_, offset) => Number(first) + offset);
const sites = await Promise.all(indexes.map((index) => slots(() => simulate(client, index))));
enrolling.abort();

for (let round = 0; ;) {
  await until(() => sites.every(inStep));
  console.log(`round ${round++} is in step`);
  await edits.next();
  for (const [offset, site] of sites.entries()) await edit(site, indexes[offset], round);
  console.log(`round ${round} is edited`);
}
