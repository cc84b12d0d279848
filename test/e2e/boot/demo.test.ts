import { readdirSync } from 'node:fs';
import { expect, test } from 'vitest';
import { tempDir } from '../../lab/cleanup.ts';
import { isolated } from '../../lab/privileged.ts';
import { local, script } from '../../lab/process.ts';
import { BOOT_TIMEOUT_MS } from '../../lab/qemu.ts';

function startDemo() {
  const dir = tempDir('demo');
  // Not `npm run demo`, which would rebuild the agent under the other tests.
  const demo = local.start(isolated(script('test/e2e/demo/demo.ts')), { env: { TMPDIR: dir } });
  return { demo, files: () => readdirSync(dir).filter((name) => name.startsWith('pxelet-')) };
}

test("the demo shows each step, and ends with the guest's own words", async () => {
  const { demo, files } = startDemo();
  const { code, stdout, stderr } = await demo.exited;
  expect({ code, stderr }).toEqual({ code: 0, stderr: '' });
  expect(stdout).toMatch(/Pending[^]*loader[^]*installing[^]*Installed[^]*Hello from till-1 in store-0042/);
  expect(files()).toEqual([]);
});

test('Ctrl-C leaves no process and no file', async () => {
  const { demo, files } = startDemo();
  await demo.waitFor(/Powering on[^]*offered/i, BOOT_TIMEOUT_MS);
  const children = (await local.run(['ps', '-o', 'pid=,comm=', '--ppid', String(demo.pid)])).trim();
  expect(children).toContain('qemu');
  expect(files()).not.toEqual([]);

  expect((await demo.stop('SIGINT')).code).toBe(130);
  const pids = children.split('\n').map((line) => parseInt(line));
  expect((await local.attempt(['ps', '-o', 'comm=', '-p', pids.join()])).stdout).not.toMatch(
    /qemu|node|dnsmasq/,
  );
  expect(files()).toEqual([]);
});
