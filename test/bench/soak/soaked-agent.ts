/** The site that is soaked: an agent with a cluster and a hub, and the rounds of work that it is given. */
import { deepStrictEqual, strictEqual } from 'node:assert';
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { LIMITS } from '../../../agent/api/limits.ts';
import { ROLLOUTS } from '../../../agent/api/rollout.ts';
import { clientFor } from '../../../agent/cli/shared/client.ts';
import { loadConfig } from '../../../agent/daemon/config.ts';
import { createAgent, PXELET } from '../../lab/agent.ts';
import { type ApiServer, startApiServer } from '../../lab/apiserver.ts';
import { eventually } from '../../lab/eventually.ts';
import { createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { cut } from '../../lab/network.ts';
import { agentKubeconfig } from '../../lab/rbac.ts';
import { plugInStandIn, type StandIn } from '../../lab/stand-in.ts';
import { macOf, machine, pxe } from '../../site/lone-agent.ts';

const HUB_SITE = 'store-0042';
const IMAGE = { kernel: randomBytes(1 << 20), initrd: randomBytes(4 << 20) };
const BOOT = { kernel: { path: 'kernel' }, initrds: [{ path: 'initrd' }], args: ['done={{ urls.done }}'] };
/** The agent's connections survive the short cut, and time out in the long one. */
const CUTS_MS = [5000, 50_000];
/** The timeout for work that a link cut may delay. */
const PATIENCE_MS = 180_000;
/** Enough to fill the merge bases too, of which the store keeps twice as many as revisions. */
const EARLIER_EDITS = 2 * LIMITS.revisionsPerPxe;

/** Each kind of round repeats after its pause. `run` throws if the site misbehaves. */
export type Rounds = Record<string, { pauseMs: number; run(round: number): Promise<unknown> }>;

const livePxe = (round: number) =>
  pxe(
    {
      policy: 'Always',
      boot: BOOT,
      vars: { round: String(round) },
      files: { motd: '{{ machine.name }} in round {{ vars.round }}' },
      // The last machine comes and goes under a new name each time, so there is always something to prune.
      machines: [1, 2, 3, 4, 5, 6].map((n) => machine(n)).concat(machine(7, { name: `guest-${round}` })),
    },
    'live',
  );

const patiently = (check: () => Promise<unknown>) => eventually(() => sleep(1000).then(check), PATIENCE_MS);

const bootOf = (kernel: string) => ({ ...BOOT, kernel: { path: kernel } });

async function expectImage(standIn: StandIn, kernel = IMAGE.kernel): Promise<string> {
  const { image, done } = await standIn.boot();
  if (image.length === 0) throw new Error('no image was booted');
  if (!Buffer.concat(image).equals(Buffer.concat([kernel, IMAGE.initrd])))
    throw new Error('another image was booted');
  return done;
}

/** The box gets this image, and at its next boot its disk. */
async function expectInstall(standIn: StandIn, kernel?: typeof IMAGE.kernel): Promise<void> {
  await standIn.report(await expectImage(standIn, kernel));
  if ((await standIn.boot()).image.length > 0) throw new Error('a disk was wiped unasked');
}

export async function startSoakedSite() {
  const lan = await createLan();
  const [cluster, hub] = await Promise.all([
    startApiServer({ host: lan.site }),
    startApiServer({ host: lan.site }),
  ]);
  await lan.site.run([...PXELET, 'hub', 'enroll', HUB_SITE, '--kubeconfig', hub.kubeconfig]);
  await hub.kubectl(['label', 'namespace', HUB_SITE, 'fleet=soak']);
  lan.site.start([...PXELET, 'hub', 'run', '--kubeconfig', hub.kubeconfig]);
  const agent = await createAgent({
    host: lan.site,
    config: {
      networks: [SERVER_NETWORK],
      cluster: { kubeconfig: await agentKubeconfig(cluster), resync: '* * * * *' },
      hub: { kubeconfig: hub.kubeconfig, site: HUB_SITE },
    },
  });
  for (const [name, bytes] of Object.entries(IMAGE)) writeFileSync(join(agent.assetDir, name), bytes);
  function newKernel(name: string) {
    const kernel = randomBytes(IMAGE.kernel.length);
    writeFileSync(join(agent.assetDir, name), kernel);
    return kernel;
  }
  const firstKernel = newKernel('upgraded');
  await agent.start();
  // The commands' own client, without the cost of a process for each edit.
  const control = clientFor((await loadConfig(agent.configFile)).config);
  async function apply(...documents: object[]): Promise<void> {
    deepStrictEqual((await control.call('apply', { documents })).findings, []);
  }
  // Each history is full from the start.
  for (let round = -EARLIER_EDITS; round <= 0; round++) {
    const once = (name: string, n: number, boot = BOOT) =>
      pxe({ boot, vars: { round: String(round) }, machines: [machine(n)] }, name);
    await apply(
      livePxe(round),
      once('workers', 11),
      once('shared', 12),
      once('upgraded', 13, bootOf('upgraded')),
      once('rolled', 14),
    );
  }
  const [live, installed] = [await plugInStandIn(lan, macOf(1)), await plugInStandIn(lan, macOf(11))];
  const [upgraded, rolled] = [await plugInStandIn(lan, macOf(13)), await plugInStandIn(lan, macOf(14))];

  const peers: [ApiServer, string][] = [
    [cluster, 'pxelet'],
    [hub, HUB_SITE],
  ];
  const specAt = async ([server, namespace]: (typeof peers)[number], name: string) =>
    (await server.get('pxe', name, '-n', namespace)).spec;
  for (const peer of peers) await eventually(() => specAt(peer, 'shared'), 120_000);
  await expectInstall(upgraded, firstKernel);
  await expectInstall(rolled);
  let cutOff: ApiServer | undefined;

  const rounds: Rounds = {
    boots: { pauseMs: 1000, run: () => expectImage(live) },
    installs: {
      pauseMs: 1000,
      async run() {
        await expectInstall(installed);
        await control.call('reinstall', 'node-11');
      },
    },
    upgrades: {
      pauseMs: 3000,
      async run() {
        const kernel = newKernel('upgraded');
        await control.call('upgrade', 'upgraded');
        await agent.serving();
        await expectInstall(upgraded, kernel);
      },
    },
    rollouts: {
      pauseMs: 1000,
      async run(round) {
        const name = `rolled-${round % 2}`;
        const kernel = newKernel(name);
        const spec = {
          sites: { matchLabels: { fleet: 'soak' } },
          template: { boot: bootOf(name) },
          upgrade: true,
        };
        const rollout = JSON.stringify({ ...ROLLOUTS, metadata: { name: 'rolled' }, spec });
        await patiently(() => hub.kubectl(['apply', '--server-side', '-f', '-'], rollout));
        await patiently(async () => (await control.call('status')).armed.includes('node-14'));
        await expectInstall(rolled, kernel);
        await patiently(async () => {
          const { metadata, status } = await hub.get('pxerollout', 'rolled');
          strictEqual(`${status.phase} ${status.observedGeneration}`, `Complete ${metadata.generation}`);
        });
      },
    },
    'local edits': { pauseMs: 2000, run: (round) => apply(livePxe(round + 1)) },
    'kubectl edits': {
      pauseMs: 2000,
      async run(round) {
        const reachable = peers.filter(([server]) => server !== cutOff);
        const [server, namespace] = reachable[round % reachable.length];
        const patch = JSON.stringify({ spec: { vars: { [namespace.replace('-', '_')]: String(round) } } });
        // The link may be cut meanwhile.
        await eventually(
          () => server.kubectl(['patch', 'pxe', 'shared', '-n', namespace, '--type=merge', '-p', patch]),
          120_000,
        );
      },
    },
    'link cuts': {
      pauseMs: 25_000,
      async run(round) {
        cutOff = peers[round % 2][0];
        const mend = await cut(lan.site, cutOff.port);
        await sleep(CUTS_MS[(round >> 1) % 2]);
        await mend();
        cutOff = undefined;
      },
    },
  };

  /** Once the work has stopped, both peers must come to hold what the site does. */
  const converged = () =>
    eventually(async () => {
      for (const { metadata, spec } of await agent.get('pxes')) {
        for (const peer of peers) deepStrictEqual(await specAt(peer, metadata.name), spec);
      }
    }, 120_000);

  /** Each field is edited in one place only, so any conflict is a fault. */
  async function expectNoConflict(): Promise<void> {
    const conflicts = await control.call('conflicts');
    if (conflicts.length > 0) throw new Error(`a conflict that nobody caused: ${JSON.stringify(conflicts)}`);
  }

  return { agent, rounds, converged, expectNoConflict };
}
