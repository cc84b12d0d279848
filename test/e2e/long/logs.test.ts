/** A real node, seen from the hub: its journal, and the restart that renews its certificates. */
import { expect, test } from 'vitest';
import { PXELET } from '../../lab/agent.ts';
import { startApiServer } from '../../lab/apiserver.ts';
import { eventually } from '../../lab/eventually.ts';
import { SERVER_NETWORK } from '../../lab/lan.ts';
import { secretNamed } from '../../lab/objects.ts';
import { endingIn } from '../../lab/pki.ts';
import { BOOT_TIMEOUT_MS } from '../../lab/qemu.ts';
import { startSite } from '../boot/image-site.ts';
import { addImage, change, PROBE_FILES, pxeOf, slotBox } from '../boot/slot-site.ts';

const MAC = '52:54:00:00:24:01';
const SITE = 'store-1';
const PASSWORD = 'correct-horse-battery';

test('logs brings the journal of a real node with its Secret cut, and old certificates restart it once', async () => {
  const { lan, agent } = await startSite(SERVER_NETWORK, 'systemd');
  const { kubeconfig } = await startApiServer({ host: lan.site });
  const atHub = (...args: string[]) => lan.site.run([...PXELET, ...args, '--kubeconfig', kubeconfig]);
  await atHub('hub', 'enroll', SITE);
  agent.configure({ hub: { kubeconfig, site: SITE } });
  await agent.restart();

  const pem = `-----BEGIN CERTIFICATE-----\n${(await endingIn(20)).replace(/.{64}/g, '$&\n')}\n-----END CERTIFICATE-----\n`;
  const files = {
    ...PROBE_FILES,
    '/etc/lab-more': { content: 'echo "the password is {{ secrets.db.password }}" | systemd-cat\n' },
    '/etc/rancher/k3s/config.yaml': { content: 'data-dir: "/srv/k3s"\n' },
    '/srv/k3s/agent/client-kubelet.crt': { content: pem + pem },
  };
  await addImage(agent, 'systemd', 'old');
  await change(
    agent,
    secretNamed('db', { password: PASSWORD }),
    pxeOf(
      'old',
      { slotSize: '256Mi', files },
      { secrets: ['db'], install: { shareLogs: true }, machines: [{ name: 'till', macs: [MAC] }] },
    ),
  );
  const box = await slotBox(lan, { firmware: 'uefi', mac: MAC });
  await box.sees(/pxelet's agent asks for a restart/);
  await box.started();

  const operations = await eventually(async () => {
    const text = await atHub('get', 'operations', '--site', SITE);
    expect(text).toMatch(/^till +Restart \(Certificates\) +agent .* Done$/m);
    return text;
  }, BOOT_TIMEOUT_MS);
  const journal = await eventually(async () => {
    const text = await atHub('logs', 'till', '-n', '2000', '--site', SITE);
    expect(text).toContain('the password is [secret]');
    return text;
  }, BOOT_TIMEOUT_MS);
  expect(journal).toContain('systemd[1]');
  expect(journal).not.toContain(PASSWORD);
  expect(await atHub('status', '--site', SITE)).toContain(
    '1 machine with k3s certificates near their end: till',
  );
  expect(await atHub('get', 'operations', '--site', SITE)).toBe(operations);
});
