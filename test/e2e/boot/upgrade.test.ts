/** A node's whole life under the layout AB. test/e2e/long/ has real kubelets, the other firmware, and the other faults. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { tempDir } from '../../lab/cleanup.ts';
import { blankDisk } from '../../lab/disk.ts';
import { AGENT_ADDRESS, SERVER_NETWORK } from '../../lab/lan.ts';
import { secretNamed } from '../../lab/objects.ts';
import { local } from '../../lab/process.ts';
import { BOOT_TIMEOUT_MS } from '../../lab/qemu.ts';
import { SSH_KEY } from '../../site/lone-agent.ts';
import { startSite } from './image-site.ts';
import { addImage, change, halted, PROBE_FILES, pxeOf, settled, slotBox } from './slot-site.ts';

const MAC = '52:54:00:00:21:01';
const PASSWORD = 'correct-horse-battery-staple';
const SECRET = secretNamed('db', { password: PASSWORD });
const FILES = {
  ...PROBE_FILES,
  '/etc/db': { content: '{{ secrets.db.password }}' },
  '/etc/lab-more': {
    content:
      'echo "the password is $(cat /etc/db)" | systemd-cat; grep ^token /usr/local/lib/pxelet/node/etc/node.conf',
  },
};

test(
  'Secure Boot: a node is upgraded, falls back with the agent off, goes back, follows the agent, and is erased',
  async () => {
    const { lan, agent } = await startSite(SERVER_NETWORK, 'systemd');
    for (const name of ['old', 'new']) await addImage(agent, 'systemd', name);
    const apply = (name: string, image = {}) =>
      change(
        agent,
        SECRET,
        pxeOf(
          name,
          { slotSize: '256Mi', files: FILES, disk: { serial: 'DISK0' }, ...image },
          { secrets: ['db'], machines: [{ name: 'till', macs: [MAC] }] },
        ),
      );

    await apply('old');
    const [capture, second] = [join(tempDir('capture'), 'packets'), blankDisk()];
    writeFileSync(second, Buffer.alloc(8 * 2 ** 20, PASSWORD));
    const box = await slotBox(lan, {
      firmware: 'secure-boot',
      mac: MAC,
      capture,
      disks: [{ file: second, bus: 'sata' }],
    });
    const { srv, ...first } = await box.started();
    expect(first).toMatchObject({
      image: 'old',
      file: expect.stringMatching(/-/),
      id: expect.stringMatching(/^\w{32}$/),
    });
    const [, token] = await box.sees(/token=(\w{64})/);
    const { system: old } = await settled(agent, 'till');
    expect(old.layout).toBe('AB');

    const upgraded = { sshKeys: [SSH_KEY], keep: ['/srv'] };
    await apply('new', upgraded);
    expect(await agent.cli(['upgrade', 'nodes', '--dry-run'])).toBe(
      '  till is upgraded in place, and keeps its data\n',
    );
    await agent.cli(['upgrade', 'nodes']);
    expect(await box.started()).toEqual({ ...first, srv, image: 'new', keys: '1' });
    expect((await settled(agent, 'till')).system).toMatchObject({ previous: old.current });
    expect(await agent.cli(['logs', 'till'])).toContain('the password is [secret]');

    const packets = readFileSync(capture).toString('latin1');
    expect(packets).toContain('GET /public/');
    for (const secret of [PASSWORD, Buffer.from(PASSWORD).toString('base64').slice(0, 32), token, 'm/till/'])
      expect(packets.includes(secret), secret).toBe(false);

    const before = await agent.sentHttpBytes();
    await agent.cli(['rollback', 'nodes']);
    await agent.cli(['upgrade', 'nodes']);
    expect(await box.started()).toEqual({ ...first, srv });
    await settled(agent, 'till');
    expect((await agent.sentHttpBytes()) - before).toBe(0);

    await apply('new', {
      files: { ...FILES, '/usr/sbin/init': { content: '#!/bin/sh\nexit 1\n', mode: '0755' } },
    });
    await agent.cli(['upgrade', 'nodes']);
    await box.sees(/it restarts to try its new system/);
    await agent.stop();
    await lan.site.ip(`address delete ${AGENT_ADDRESS}/24 dev eth1`);
    await box.sees(/Kernel panic/);
    await box.sees(/the previous system starts next/);
    // The lab's image starts its services before it has an address.
    await lan.site.ip('address add 192.0.2.3/24 dev eth1');
    expect(await box.started()).toEqual({ ...first, srv });
    await agent.start();
    expect((await halted(agent, 'till')).halted).toMatch(/back on its old system: .*its kernel panicked/);

    const found = async (file: string) =>
      (await local.attempt(['grep', '-c', '-e', PASSWORD, '-e', first.file, file])).stdout;
    for (const disk of [box.disk, second]) expect(await found(disk)).not.toBe('0\n');
    const told = await agent.cli(['retire', 'till', '--erase']);
    expect(told).toMatch(
      /nvme0n1 \(serial DISK0\) was erased by a discard and zeros.*sda \(serial DISK1\) was erased by/,
    );
    await box.exited();
    for (const disk of [box.disk, second]) expect(await found(disk)).toBe('0\n');
    expect(await agent.get('machines')).toEqual([]);
  },
  4 * BOOT_TIMEOUT_MS,
);
