import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { tempDir } from '../../lab/cleanup.ts';
import { eventually } from '../../lab/eventually.ts';
import { local } from '../../lab/process.ts';
import { pxeOf } from '../../e2e/package/machine.ts';
import { smallDisk } from './small-disk.ts';
import { createSite } from './stopped-agent.ts';

const FAULTS = {
  full: {
    cause: (disk) =>
      expect(() => writeFileSync(join(disk, 'ballast'), Buffer.alloc(2 ** 24))).toThrow(/ENOSPC/),
    mend: (disk) => rmSync(join(disk, 'ballast')),
  },
  'read-only': {
    cause: (disk) => local.run(['mount', '-o', 'remount,ro', disk]),
    // "ip netns exec" gave the agent mounts of its own.
    mend: (disk, pid) =>
      local.run(['nsenter', '--mount', `--target=${pid}`, 'mount', '-o', 'remount,rw', disk]),
  },
};

test.each(Object.keys(FAULTS))(
  'started on a %s disk after a crash, it boots machines and installs none',
  async (fault) => {
    const stateDir = await smallDisk('8m');
    const { agent, boot } = await createSite({ stateDir });
    await agent.start();
    await agent.apply(pxeOf('workers', [1, 2]), pxeOf('tills', [3], { policy: 'Always' }));
    expect(await boot(1)).toBe('image');
    await agent.kill();

    await FAULTS[fault].cause(stateDir);
    await agent.start();
    expect([await boot(1), await boot(2), await boot(3)]).toEqual(['disk', 'disk', 'image']);
    expect(await agent.cli(['backup', join(tempDir('backup'), 'site.db')])).toMatch(/^wrote/);

    await FAULTS[fault].mend(stateDir, agent.process().pid);
    agent.process().signal('SIGHUP');
    await agent.process().waitFor('reloaded the config');
    await eventually(async () => (await boot(2)) === 'image');
    expect(await boot(1)).toBe('disk');
    expect(await agent.cli(['get', 'machines'])).toMatch(/node-2 .*Installed/);
  },
);
