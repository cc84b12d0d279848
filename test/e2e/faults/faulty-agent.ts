/** A whole agent, with a cluster, a hub, a disk of its own and a clock that a test can set. */
import { randomBytes } from 'node:crypto';
import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect } from 'vitest';
import { clientFor } from '../../../agent/cli/shared/client.ts';
import { loadConfig } from '../../../agent/daemon/config.ts';
import { createAgent, PXELET } from '../../lab/agent.ts';
import { startApiServer } from '../../lab/apiserver.ts';
import { defer, tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { local } from '../../lab/process.ts';
import { agentKubeconfig } from '../../lab/rbac.ts';
import { plugInStandIn, type StandIn } from '../../lab/stand-in.ts';
import { macOf, machine, pxe } from '../../site/lone-agent.ts';

const HUB_SITE = 'store-0042';
const IMAGE = { kernel: randomBytes(100_000), initrd: randomBytes(300_000) };
const BOOT = { kernel: { path: 'kernel' }, initrds: [{ path: 'initrd' }], args: ['done={{ urls.done }}'] };

export type FaultySite = Awaited<ReturnType<typeof startFaultySite>>;

export async function startFaultySite() {
  const lan = await createLan();
  const server = await startApiServer({ host: lan.site });
  await lan.site.run([...PXELET, 'hub', 'enroll', HUB_SITE, '--kubeconfig', server.kubeconfig]);
  const clockFile = join(tempDir('clock'), 'shift');
  writeFileSync(clockFile, '0');
  const agent = await createAgent({
    host: lan.site,
    config: {
      networks: [SERVER_NETWORK],
      cluster: { kubeconfig: await agentKubeconfig(server) },
      hub: { kubeconfig: server.kubeconfig, site: HUB_SITE },
    },
  });
  const clockEnv = {
    CLOCK_SHIFT: clockFile,
    NODE_OPTIONS: `--import=${new URL('shift-clock.js', import.meta.url)}`,
  };
  const start = () => agent.start([], clockEnv);

  mkdirSync(agent.stateDir);
  await local.run(['mount', '-t', 'tmpfs', '-o', 'size=16m,mode=700', 'tmpfs', agent.stateDir]);
  defer(() => local.run(['umount', '--lazy', agent.stateDir]));
  for (const [name, bytes] of Object.entries(IMAGE)) writeFileSync(join(agent.assetDir, name), bytes);
  await start();

  // The commands' own client, without the cost of a process for each question.
  const config = (await loadConfig(agent.configFile)).config;
  const ask = (name, ...args) => clientFor(config).call(name, ...args);
  const apply = async (document: object) =>
    expect(await ask('apply', { documents: [document] })).toMatchObject({ findings: [] });

  await apply(pxe({ policy: 'Always', boot: BOOT, machines: [machine(1)] }, 'live'));
  const live = await plugInStandIn(lan, macOf(1));
  let serial = 1;

  /** What the machine ends up with. Throws if its boot breaks off. */
  async function boots(standIn: StandIn): Promise<'image' | 'disk'> {
    const { image } = await standIn.boot();
    if (image.length === 0) return 'disk';
    expect(Buffer.concat(image).equals(Buffer.concat(Object.values(IMAGE)))).toBe(true);
    return 'image';
  }

  /** A machine that waits for its install and has never had a lease, in a PXE of its own. */
  async function addMachine(spec: object = {}) {
    const entry = machine(++serial);
    await apply(pxe({ boot: BOOT, machines: [entry], ...spec }, entry.name));
    const status = async () =>
      (await ask('machines')).find(({ metadata }) => metadata.name === entry.name).status;
    return { ...(await plugInStandIn(lan, entry.macs[0])), name: entry.name, status };
  }

  /** Edits at the cluster. The result waits until that has come through the site to the hub. */
  async function editAtCluster() {
    const vars = { edit: String(++serial) };
    const patch = [
      'patch',
      'pxe',
      'live',
      '-n',
      'pxelet',
      '--type=merge',
      '-p',
      JSON.stringify({ spec: { vars } }),
    ];
    await eventually(() => server.kubectl(patch));
    return () =>
      eventually(
        async () => expect((await server.get('pxe', 'live', '-n', HUB_SITE)).spec.vars).toEqual(vars),
        90_000,
      );
  }

  function setClock(shiftMs: number): void {
    writeFileSync(clockFile, String(shiftMs));
    agent.process().signal('SIGUSR2');
  }

  return { lan, agent, ask, config, live, start, boots, addMachine, editAtCluster, setClock };
}
