/** `spec.agent` in QEMU: a server runs pxelet as the hardened service, and one whose agent does not start falls back. */
import { writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { agentFiles, packAgent } from '../../../agent/assets/agent-package.ts';
import { installerDir } from '../../lab/installer.ts';
import { PROXY_NETWORK } from '../../lab/lan.ts';
import { secretNamed } from '../../lab/objects.ts';
import { startSite } from '../boot/image-site.ts';
import { addImage, change, halted, PROBE_FILES, pxeOf, settled, slotBox } from '../boot/slot-site.ts';

const SERVER = { name: 'till', macs: ['52:54:00:00:22:01'], role: 'server' };

/** No cluster is needed to see whether the agent starts. */
const K3S = '#!/bin/sh\nsystemd-notify --ready --pid=$$\nexec sleep infinity\n';

const SHOW_AGENT = `until systemctl -q is-active pxelet; do sleep 2; done
pid=$(systemctl show -P MainPID pxelet)
said="user=$(stat -c %U /proc/$pid) caps=$(awk '$1 == "CapEff:" { print $2 }' /proc/$pid/status)"
said="$said store=$(stat -c %i /var/lib/pxelet/pxelet.db) zstd=$(echo works | /usr/lib/pxelet/tools/zstd | /usr/lib/pxelet/tools/zstd -d)"
echo "guest: agent $said release=$(cat /usr/lib/pxelet/release 2>/dev/null)."
`;

test('an upgrade brings another agent and keeps its store, and an agent that does not start falls back', async () => {
  const { lan, agent } = await startSite(PROXY_NETWORK, 'cloud');
  writeFileSync(join(agent.assetDir, 'k3s'), K3S);
  await addImage(agent, 'cloud', 'old');
  const k3s = {
    ...{ server: 'https://192.0.2.9:6443', binary: { path: 'k3s' }, serverTokenSecret: 'token' },
    config: { 'flannel-backend': 'none', 'disable-kube-proxy': true },
  };
  const secret = secretNamed('token', { token: 'abc' });
  const image = { slotSize: '1200Mi', files: { ...PROBE_FILES, '/etc/lab-more': { content: SHOW_AGENT } } };
  const apply = (spec: object) =>
    change(agent, secret, pxeOf('old', image, { k3s, machines: [SERVER], ...spec }));
  /** The running version, with one more file. */
  async function upgradeTo(path: string, text: string, install = {}) {
    const [extra, name] = [join(agent.assetDir, 'extra'), `agent-${text.length}.tar`];
    writeFileSync(extra, text);
    await writeFile(
      join(agent.assetDir, name),
      packAgent([...agentFiles(process.cwd(), installerDir()), [path, extra]]),
    );
    await apply({ agent: { package: { path: name } }, install });
    await agent.cli(['upgrade', 'nodes']);
  }
  await apply({ agent: {} });

  const box = await slotBox(lan, { firmware: 'bios', mac: SERVER.macs[0], memoryMiB: 1024 }, 3 * 2 ** 30);
  const shown = async () => (await box.sees(/guest: agent ([^\n]*)\.\r?\n/))[1];
  const first = await shown();
  expect(first).toMatch(/^user=pxelet caps=0+400 store=\d+ zstd=works release=$/);
  await settled(agent, 'till');

  await upgradeTo('pxelet/release', '2');
  expect(await shown()).toBe(`${first}2`);
  await settled(agent, 'till');

  await upgradeTo('pxelet/dist/pxelet.js', 'throw new Error("this agent is broken");', { joinTimeout: '2m' });
  await box.sees(/it goes back to its previous system/);
  expect(await shown()).toBe(`${first}2`);
  expect((await halted(agent, 'till')).halted).toContain('the pxelet agent of its new system did not start');
});
