/** The .deb and the tarball, under a real systemd. The tests of each follow one box through its life. */
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, onTestFailed, test } from 'vitest';
import { VERSION } from '../../../agent/api/version.ts';
import { startApiServer } from '../../lab/apiserver.ts';
import { emptyChassis, loginSecret, startIpmi } from '../../lab/bmc.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { smallImage } from '../../lab/small-image.ts';
import { eventually } from '../../lab/eventually.ts';
import { AGENT_ADDRESS, createLan } from '../../lab/lan.ts';
import { local } from '../../lab/process.ts';
import { startRedfish } from '../../lab/redfish.ts';
import { listenForWake } from '../../power/machine-ends.ts';
import { boxOf } from '../../site/installer/box.ts';
import { bootBox, debianRoot } from './box.ts';
import { macOf, plugIn, putAssets, pxeOf } from './machine.ts';
import { nodeOf } from '../../site/installer/node.ts';

const SETUP = 'pxelet setup --interface eth1 --dhcp server';
const media = tempDir('media');

beforeAll(() => Promise.all([debianRoot(), local.run(['npm', 'run', 'package', '--', media])]), 900_000);

async function createSite() {
  const lan = await createLan();
  const box = await bootBox(lan.site, media);
  const [worker, till] = [await plugIn(lan, 1), await plugIn(lan, 2)];
  expect(await box.sh('find / -xdev -name node -type f -o -name nodejs')).toBe('');

  async function servesABoot() {
    onTestFailed(async () => console.error(await box.journal()));
    await box.sh(SETUP);
    putAssets(join(box.root, 'srv/pxelet'));
    for (const pxe of [pxeOf('workers', [1]), pxeOf('tills', [2], { policy: 'Always' })])
      await box.sh('pxelet apply -f -', JSON.stringify(pxe));
    expect([await worker.boot(), await till.boot()]).toEqual(['image', 'image']);
    await remembers();
  }

  /** The till shows that the agent serves, and the worker that it has not forgotten the install. */
  const remembers = async () => expect([await till.boot(), await worker.boot()]).toEqual(['image', 'disk']);
  return { ...box, network: lan.site, wire: lan.switch, servesABoot, remembers };
}

// test/e2e/long/hub-image.test.ts runs it under a kubelet.
test("the hub's image has all that it needs to start, under the name that the Deployment gives it", async () => {
  const root = tempDir('image');
  await local.run(['sh', '-c', 'tar -xf "$0"/pxelet-image-*.tar', media], { cwd: root });
  const [{ RepoTags, Layers }] = JSON.parse(readFileSync(join(root, 'manifest.json'), 'utf8'));
  await local.run(['tar', '-xf', Layers[0]], { cwd: root });
  expect(await local.run(['chroot', root, '/usr/bin/pxelet', '--version'])).toBe(`${VERSION}\n`);
  expect(readFileSync('manifests/hub/deployment.yaml', 'utf8')).toContain(`image: ${RepoTags[0]}\n`);
});

describe('the .deb', () => {
  let box;
  const config = () => readFileSync(join(box.root, 'etc/pxelet/config.yaml'), 'utf8');
  const setWatchdog = (time) =>
    box.sh(`mkdir -p /run/systemd/system/pxelet.service.d
      printf '[Service]\\nWatchdogSec=${time}\\n' >/run/systemd/system/pxelet.service.d/watchdog.conf
      systemctl daemon-reload; systemctl restart pxelet`);

  beforeAll(async () => void (box = await createSite()));

  test('it installs with no network, and starts nothing', async () => {
    await box.sh('apt-get install --yes --no-install-recommends /media/pxelet_*.deb; dpkg --verify pxelet');
    expect(await box.sh('pxelet --version')).toBe(VERSION);
    expect(await box.unit('ActiveState')).toBe('inactive');
  });

  test('after setup it serves a boot', () => box.servesABoot());

  test('the agent is not root, has one capability, and keeps its files from others', async () => {
    const pid = await box.unit('MainPID');
    expect(await box.sh(`stat -c %U /proc/${pid}/net; grep CapEff /proc/${pid}/status`)).toBe(
      'pxelet\nCapEff:\t0000000000000400',
    );
    expect(await box.sh('stat -c %U:%G:%a /etc/pxelet/config.yaml')).toBe('root:pxelet:640');
    expect(await box.sh('find /var/lib/pxelet -perm /077 -o ! -user pxelet')).toBe('');
  });

  test('the unit is valid, is not ordered after k3s, and scores 2.5 or lower', async () => {
    expect(await box.sh('systemd-analyze verify --recursive-errors=no --man=no pxelet.service 2>&1')).toBe(
      '',
    );
    expect(await box.unit('After')).not.toMatch(/k3s|network-online/);
    const score = /Overall exposure level for pxelet.service: ([\d.]+)/.exec(
      await box.sh('systemd-analyze security pxelet'),
    )![1];
    console.log(`systemd-analyze security: ${score}`);
    expect(Number(score)).toBeLessThanOrEqual(2.5);
  });

  test('it holds completions, docs and the licences of what it bundles', async () => {
    const offered = await box.sh(`bash -c '. /usr/share/bash-completion/completions/pxelet
      COMP_WORDS=(pxelet back) COMP_CWORD=1; _pxelet; echo $COMPREPLY'`);
    expect(offered).toBe('backup');
    expect(existsSync(join(box.root, 'usr/share/doc/pxelet/docs/install.md'))).toBe(true);
    const files = (await box.sh('cat /usr/share/doc/pxelet/copyright')).match(/\/usr\/\S+/g);
    const licences = await box.sh(`find ${files.join(' ')} -type f -exec cat {} +`);
    for (const name of ['Node.js is licensed', '= zod ', '= better-sqlite3 ', '= koffi '])
      expect(licences).toContain(name);
  });

  test("with the installer's package, the confined agent prepares a disk image", async () => {
    await box.sh('apt-get install --yes /media/pxelet-installer_*.deb; dpkg --verify pxelet-installer');
    expect(parseInt(await box.sh('du -bs /usr/lib/pxelet-installer/amd64'))).toBeLessThan(50e6);
    expect(await box.sh('cd /usr/lib/pxelet-installer/arm64; cat SOURCES.txt; ls licences')).toMatch(
      /from busybox \(.*GPL-2.*busybox-static/s,
    );
    await smallImage(join(box.root, 'srv/pxelet/disk.img'));
    await box.sh('xz -0 /srv/pxelet/disk.img');
    const pxe = { ...pxeOf('disks', []), spec: { image: { source: { path: 'disk.img.xz' } } } };
    await box.sh('pxelet apply -f -', JSON.stringify(pxe));
    await eventually(async () => expect(await box.sh('pxelet get pxe disks')).toMatch(/disks +True/));
    await box.sh('pxelet delete pxe disks');
  });

  test('the confined agent switches machines by every power driver', async () => {
    onTestFailed(async () => console.error(await box.journal()));
    const [byRedfish, byIpmi] = [emptyChassis(), emptyChassis()];
    const powers = [
      undefined,
      (await startRedfish(byRedfish, box.network)).power,
      (await startIpmi(byIpmi, box.network)).power,
      { address: 'wol://' },
      { address: 'command://pdu/outlet-7' },
    ];
    const machines = powers.map((power, n) => ({ name: `node-${n + 3}`, macs: [macOf(n + 3)], power }));
    const pxe = { ...pxeOf('switched', []), spec: { image: { source: { path: 'disk.img.xz' } }, machines } };
    await box.sh(
      `cat >/usr/local/bin/pdu; chmod 755 /usr/local/bin/pdu
      echo 'power: { commands: { pdu: /usr/local/bin/pdu } }' >>/etc/pxelet/config.yaml; systemctl restart pxelet`,
      '#!/bin/sh\necho "$(id -un) $*" >>/run/pxelet/pdu; echo on\n',
    );
    for (const object of [loginSecret(), pxe]) await box.sh('pxelet apply -f -', JSON.stringify(object));
    await eventually(async () => expect(await box.sh('pxelet get pxe switched')).toMatch(/switched +True/));

    const curl = ['curl', '-fsSk', '--noproxy', '*', '--data-binary', '@-', '-H'];
    const fetch = async (url, { body, headers }) =>
      new Response(
        await box.wire.run([...curl, `Authorization: ${headers?.authorization}`, url], { stdin: body }),
      );
    const agent = { address: AGENT_ADDRESS, port: 8069, fetch };
    const node = nodeOf(agent, await boxOf(agent, undefined, macOf(3)).install());
    const [told, woken] = [node.serve(AbortSignal.timeout(300_000)), await listenForWake(box.wire)];
    await eventually(async () => expect(await box.sh('pxelet power status node-3')).toContain('is on'));

    for (const { name } of machines) await box.sh(`pxelet power cycle ${name}`);
    expect(await told).toBe('reboot');
    for (const { changes } of [byRedfish, byIpmi])
      await eventually(() => expect(changes).toEqual(['off', 'on']));
    await woken(macOf(6));
    expect(await box.sh('cat /run/pxelet/pdu')).toBe('pxelet status outlet-7\npxelet cycle outlet-7');
    await box.sh('pxelet doctor power; pxelet delete pxe switched');
  });

  test("the hub's unit runs with its own role, serves its port, and gives up its Lease when it stops", async () => {
    const hub = await startApiServer({ host: box.network });
    await box.sh(
      'cat >/root/admin; pxelet hub enroll shop --kubeconfig /root/admin',
      readFileSync(hub.kubeconfig, 'utf8'),
    );
    await hub.kubectl(['apply', '-f', 'manifests/rbac/hub-run.yaml']);
    const kubeconfig = readFileSync(
      await hub.kubeconfigForServiceAccount('kube-system', 'pxelet-hub'),
      'utf8',
    );
    await box.sh(
      'umask 077; mkdir -p /etc/pxelet; cat >/etc/pxelet/hub-run.kubeconfig; systemctl start pxelet-hub',
      kubeconfig,
    );
    const metrics = () =>
      box.network.run(['curl', '-fsS', '--noproxy', '*', 'http://127.0.0.1:8071/metrics']);
    await eventually(async () => expect(await metrics()).toMatch(/^pxelet_hub_active 1$/m));
    await box.sh('systemctl stop pxelet-hub; rm /etc/pxelet/hub-run.kubeconfig');
    expect((await hub.get('lease', 'pxelet-hub', '-n', 'kube-system')).spec).not.toHaveProperty(
      'holderIdentity',
    );
    await hub.kill();
  });

  test('systemctl reload reloads the same process', async () => {
    const pid = await box.unit('MainPID');
    await box.sh('systemctl reload pxelet');
    await eventually(async () => (await box.journal()).includes('reloaded the config'));
    await eventually(async () => (await box.unit('ActiveState')) === 'active');
    expect(await box.unit('MainPID')).toBe(pid);
  });

  test('the watchdog restarts a hung agent', async () => {
    await setWatchdog('12s');
    const pid = await box.unit('MainPID');
    await box.sh(`kill -STOP ${pid}`);
    await eventually(async () => ![pid, '0'].includes(await box.unit('MainPID')));
    await eventually(async () => expect(await box.journal()).toContain('Watchdog timeout'));
    await box.remembers();
  });

  test('on a read-only disk it starts, feeds the watchdog, serves and answers commands', async () => {
    await box.sh('systemctl kill --signal KILL pxelet; systemctl stop pxelet');
    await box.sh('mount --bind -o ro /var/lib/pxelet /var/lib/pxelet; systemctl start pxelet');
    await eventually(async () => expect(await box.journal()).toContain('cannot write the store'));
    const [pid, signs] = [await box.unit('MainPID'), new Set()];
    await eventually(async () => signs.add(await box.unit('WatchdogTimestampMonotonic')).size > 2);
    await box.remembers();
    expect(await box.sh('pxelet get machines')).toMatch(/node-1 .*Installed/);
    expect(await box.unit('MainPID')).toBe(pid);
    await box.sh('systemctl stop pxelet; umount /var/lib/pxelet');
    await setWatchdog('30s');
  });

  test('root backs up to where the agent cannot write, and restores for its user', async () => {
    await box.sh('pxelet backup /root/site.db; systemctl stop pxelet; pxelet restore /root/site.db');
    expect(await box.sh('find /var/lib/pxelet -perm /077 -o ! -user pxelet')).toBe('');
    await box.sh('systemctl start pxelet');
    await box.remembers();
  });

  test('restore is refused while the service is on its way up', async () => {
    const slow = '/run/systemd/system/pxelet.service.d/slow.conf';
    await box.sh(`printf '[Service]\\nExecStartPre=/bin/sleep 80\\n' >${slow}
      systemctl daemon-reload; systemctl stop pxelet; systemctl start --no-block pxelet`);
    await eventually(async () => (await box.unit('ActiveState')) === 'activating');
    await expect(box.sh('pxelet restore /root/site.db')).rejects.toThrow('stop it first');
    await box.sh(`systemctl stop pxelet; rm ${slow}; systemctl daemon-reload; systemctl start pxelet`);
  });

  test('a reload without the config keeps the old one', async () => {
    await box.sh('mv /etc/pxelet/config.yaml /root; systemctl reload pxelet');
    await eventually(async () => (await box.journal()).includes('the new config is refused'));
    await box.sh('mv /root/config.yaml /etc/pxelet');
    await box.remembers();
  });

  test("setup takes an empty stateDir of root's, and no folder that holds other files", async () => {
    await box.sh(
      `mkdir /srv/state; touch /srv/state/other; echo 'stateDir: /srv/state' >/etc/pxelet/other.yaml`,
    );
    const setup = 'pxelet setup --config /etc/pxelet/other.yaml';
    await expect(box.sh(setup)).rejects.toThrow('the service cannot write /srv/state');
    await box.sh(`rm /srv/state/other; ${setup}`);
    expect(await box.sh('stat -c %U /srv/state/pxelet.db')).toBe('pxelet');
    await box.sh(`${SETUP}; rmdir /etc/systemd/system/pxelet.service.d`);
  });

  test('an upgrade restarts the agent, and keeps the store and the config', async () => {
    const [before, pid] = [config(), await box.unit('MainPID')];
    await box.sh(`dpkg-deb --raw-extract /media/pxelet_*.deb /root/next
      sed -i 's/^Version: .*/&+next/' /root/next/DEBIAN/control
      dpkg-deb --build -Znone /root/next /root/next.deb
      apt-get install --yes --no-install-recommends /root/next.deb`);
    expect(await box.sh('dpkg-query --show pxelet')).toMatch(/\+next$/);
    expect([pid, '0']).not.toContain(await box.unit('MainPID'));
    expect(config()).toBe(before);
    await box.remembers();
  });

  test('removing it stops the agent, and even a purge keeps the store and the config', async () => {
    const [before, pid] = [config(), await box.unit('MainPID')];
    await box.sh(`apt-get purge --yes pxelet pxelet-installer; test ! -e /proc/${pid}`);
    expect(await box.sh("find /usr /etc/systemd -name '*pxelet*'")).toBe('');
    expect(config()).toBe(before);
    await box.sh('dpkg --install /root/next.deb; systemctl start pxelet');
    await box.remembers();
  });
});

test('the tarball, unpacked in /opt, gets its unit from setup and serves a boot', async () => {
  const box = await createSite();
  await box.sh(`mkdir /opt/pxelet
    tar -xzf /media/pxelet-*.tar.gz -C /opt/pxelet --strip-components=1
    ln -s /opt/pxelet/bin/pxelet /usr/local/bin/pxelet`);
  await box.servesABoot();
  expect(await box.unit('ExecStart')).toContain('/opt/pxelet/runtime/node');
});
