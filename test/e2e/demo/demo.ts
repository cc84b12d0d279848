/** Boots one virtual machine from manifests/examples/demo.yaml, and shows each step. */
import { join } from 'node:path';
import { styleText } from 'node:util';
import { createAgent } from '../../lab/agent.ts';
import { cleanUp } from '../../lab/cleanup.ts';
import { buildGuest } from '../../lab/guest.ts';
import { AGENT_ADDRESS, createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { plugIn } from '../../lab/qemu.ts';

const EXAMPLE = 'manifests/examples/demo.yaml';
const MAC = '52:54:00:12:34:56';

let stopping: Promise<never> | undefined;

function step(title: string): void {
  if (!stopping) console.log(`\n${styleText('bold', title)}`);
}

function show(text: string): void {
  if (text && !stopping) console.log(text.trimEnd().replace(/^/gm, '  '));
}

async function demo(): Promise<void> {
  step('1. Making a private network, and a small Linux to boot in it');
  const lan = await createLan();
  const agent = await createAgent({ host: lan.site, config: { networks: [SERVER_NETWORK] } });
  await buildGuest(join(agent.assetDir, 'demo'));

  step('2. pxelet run');
  await agent.start();
  show(`DHCP, TFTP and HTTP are up on ${AGENT_ADDRESS}, with no cluster.`);

  step(`3. pxelet apply -f ${EXAMPLE}`);
  show(await agent.cli(['apply', '-f', EXAMPLE]));
  show(await agent.cli(['get', 'machines']));

  step('4. Powering on a UEFI machine in QEMU, and watching with pxelet events --follow');
  const machine = await plugIn(lan, { firmware: 'uefi', mac: MAC });
  agent.startCli(['events', '--follow']).onOutput(show);
  const printed = await machine.boot();

  step('5. pxelet get machines');
  show(await agent.cli(['get', 'machines']));

  step('6. What the machine printed on its console');
  show(printed.join('\n'));
  if (!printed.some((line) => line.startsWith('Hello')))
    throw new Error('The machine did not run its script.');
}

function stop(code: number): Promise<never> {
  return (stopping ??= cleanUp().then(() => process.exit(code)));
}

for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => stop(130));
try {
  await demo();
  await stop(0);
} catch (error) {
  if (!stopping) console.error(error);
  await stop(1);
}
