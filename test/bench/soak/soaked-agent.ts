/** The site that is soaked: an agent with a cluster and a hub, and the rounds of work that it is given. */
import { deepStrictEqual } from 'node:assert';
import { randomBytes } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { LIMITS } from '../../../agent/api/limits.ts';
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
/** Short cuts are ridden out, and long ones end the agent's connections. */
const CUTS_MS = [5000, 50_000];

/** Each round is repeated, with its pause between, and throws if the site did not do its part. */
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

async function expectImage(standIn: StandIn): Promise<string> {
  const { image, done } = await standIn.boot();
  if (!Buffer.concat(image).equals(Buffer.concat(Object.values(IMAGE))))
    throw new Error('no image was booted');
  return done;
}

export async function startSoakedSite() {
  const lan = await createLan();
  const [cluster, hub] = await Promise.all([
    startApiServer({ host: lan.site }),
    startApiServer({ host: lan.site }),
  ]);
  await lan.site.run([...PXELET, 'hub', 'enroll', HUB_SITE, '--kubeconfig', hub.kubeconfig]);
  const agent = await createAgent({
    host: lan.site,
    config: {
      networks: [SERVER_NETWORK],
      cluster: { kubeconfig: await agentKubeconfig(cluster), resync: '* * * * *' },
      hub: { kubeconfig: hub.kubeconfig, site: HUB_SITE },
    },
  });
  for (const [name, bytes] of Object.entries(IMAGE)) writeFileSync(join(agent.assetDir, name), bytes);
  await agent.start();
  // The commands' own client, without the cost of a process for each edit.
  const control = clientFor((await loadConfig(agent.configFile)).config);
  async function apply(...documents: object[]): Promise<void> {
    deepStrictEqual((await control.call('apply', { documents })).findings, []);
  }
  // Each history is full from the start.
  for (let round = -LIMITS.revisionsPerPxe; round <= 0; round++) {
    const once = (name: string, n: number) =>
      pxe({ boot: BOOT, vars: { round: String(round) }, machines: [machine(n)] }, name);
    await apply(livePxe(round), once('workers', 11), once('shared', 12));
  }
  const [live, installed] = [await plugInStandIn(lan, macOf(1)), await plugInStandIn(lan, macOf(11))];

  const peers: [ApiServer, string][] = [
    [cluster, 'pxelet'],
    [hub, HUB_SITE],
  ];
  const specAt = async ([server, namespace]: (typeof peers)[number], name: string) =>
    (await server.get('pxe', name, '-n', namespace)).spec;
  for (const peer of peers) await eventually(() => specAt(peer, 'shared'), 120_000);
  let cutOff: ApiServer | undefined;

  const rounds: Rounds = {
    boots: { pauseMs: 1000, run: () => expectImage(live) },
    installs: {
      pauseMs: 1000,
      async run() {
        await installed.report(await expectImage(installed));
        if ((await installed.boot()).image.length > 0) throw new Error('a disk was wiped unasked');
        await control.call('reinstall', 'node-11');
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
      // A cut just after the agent has read an edit makes the next edit of that field a conflict.
      for (const { pxe, peer, ...conflict } of await control.call('conflicts')) {
        console.log(`resolving ${JSON.stringify(conflict)} for the ${peer}`);
        await agent.cli(['resolve', pxe, '--take', peer]);
      }
      for (const { metadata, spec } of await agent.get('pxes')) {
        for (const peer of peers) deepStrictEqual(await specAt(peer, metadata.name), spec);
      }
    }, 120_000);

  return { agent, rounds, converged };
}
