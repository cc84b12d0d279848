/**
 * Makes docs/status-page.png: `npm run build`, then as root `npx tsx test/daemon/admin/screenshot.ts [FOLDER]`.
 * The agent and the API server are real; curl and udhcpc play the machines. FOLDER gets further views.
 */
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { startAgent } from '../../lab/agent.ts';
import { startApiServer } from '../../lab/apiserver.ts';
import { cleanUp } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, BRIDGE, createLan, SERVER_NETWORK } from '../../lab/lan.ts';
import { openBrowser, PHONE } from './browser.ts';

const IMAGE_SERVER = `http.createServer((_, response) => response.end(Buffer.alloc(48 * 2 ** 20))).listen(8000, '127.0.0.1')`;

const macOf = (n) => `52:54:00:4a:10:${String(n).padStart(2, '0')}`;
const machine = (name, n) => ({ name, macs: [macOf(n)], address: `192.0.2.${n}` });
const pxe = (name, spec) => ({ apiVersion: 'pxelet.dev/v1alpha1', kind: 'PXE', metadata: { name }, spec });

async function main() {
  const lan = await createLan();
  const api = await startApiServer({ host: lan.site });
  await api.kubectl(['create', 'namespace', 'store-0042']);
  lan.site.start([process.execPath, '-e', IMAGE_SERVER]);
  const { kubeconfig } = api;
  const agent = await startAgent({
    host: lan.site,
    config: {
      networks: [SERVER_NETWORK],
      cluster: { kubeconfig },
      hub: { kubeconfig, site: 'store-0042' },
      downloads: { bytesPerSecond: 200_000 },
    },
  });
  writeFileSync(join(agent.assetDir, 'linux'), 'linux');
  const boot = { kernel: { path: 'linux' }, args: ['done={{ urls.done }}'] };
  const machines = [1, 2, 3, 4, 5, 6].map((n) => machine(`node-${n}`, 10 + n));
  const tills = { policy: 'Always', boot, machines: [machine('till-1', 21), machine('till-2', 22)] };
  await agent.apply(pxe('workers', { boot, files: { 'preseed.cfg': 'd-i' }, machines }), pxe('tills', tills));

  const curl = (...args) => lan.switch.run(['curl', '-fsS', '--noproxy', '*', ...args]);
  async function askDhcp(n) {
    await lan.switch.ip(`link add nic link ${BRIDGE} address ${macOf(n)} type macvlan`, 'link set nic up');
    await lan.switch.run('busybox udhcpc -i nic -B -f -q -n -s /bin/true -V PXEClient:Arch:00007'.split(' '));
    await lan.switch.ip('link delete nic');
  }
  async function fetchScript(n) {
    await askDhcp(n);
    await curl('-o', '/dev/null', `tftp://${AGENT_ADDRESS}/${macOf(n)}/snponly.efi`);
    return curl(`http://${AGENT_ADDRESS}:${agent.httpPort}/${macOf(n)}/boot.ipxe`);
  }
  async function bootImage(n) {
    const script = await fetchScript(n);
    await curl(/kernel (\S+)/.exec(script)[1]);
    const base = /done=(\S+)done/.exec(script)[1];
    if (n < 20) await curl(`${base}files/preseed.cfg`);
    return base;
  }

  await fetchScript(15);
  for (const n of [21, 22]) await bootImage(n);
  const iso = { url: 'http://127.0.0.1:8000/till-2.4.iso', sha256: 'a'.repeat(64) };
  await agent.apply(pxe('tills', { ...tills, assets: { iso } }));
  for (const n of [1, 2, 3]) {
    await curl('-d', '', `${await bootImage(10 + n)}done`);
    const status = { conditions: [{ type: 'Ready', status: 'True' }] };
    await api.kubectl(
      ['create', '-f', '-'],
      JSON.stringify({ apiVersion: 'v1', kind: 'Node', metadata: { name: `node-${n}` }, status }),
    );
  }
  await curl('-d', 'no disk at /dev/nvme0n1', `${await bootImage(14)}failed`);
  await askDhcp(87);
  await eventually(async () => (await agent.admin('/')).includes('boot stalled'), 120_000);
  await bootImage(16);

  const browser = await openBrowser(lan.site);
  async function shoot(path, options) {
    const page = await browser.newPage({ viewport: { width: 1200, height: 600 }, ...options });
    await page.goto(agent.adminUrl);
    await page.locator('#machine-node-4').evaluate((row) => (row.open = true));
    await page.screenshot({ path, fullPage: true });
  }
  await shoot('docs/status-page.png', {});
  const folder = process.argv[2];
  if (folder) await shoot(join(folder, 'phone.png'), { viewport: PHONE, colorScheme: 'dark' });
}

await main().finally(cleanUp);
