/** What `apply` says and asks, in a script and on a real terminal. */
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { type Agent, PXELET, startAgent } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { local } from '../lab/process.ts';

const WORKERS = `apiVersion: pxelet.dev/v1alpha1
kind: PXE
metadata: {name: workers}
spec:
  boot: {kernel: {path: kernel}}
  vars: {disk: sda}
  machines: [{name: m1, macs: ['52:54:00:00:00:01']}]
`;
const NOTES =
  '  removes the machine m2\n  undoes an edit of spec.machines[m2] that was not made in this file\n';
const QUESTION = 'Undo these edits? [y/N]';

const file = join(tempDir('apply'), 'workers.yaml');
let agent: Agent;

const adopt = () => agent.cli(['adopt', '52:54:00:00:00:02', '--pxe', 'workers', '--name', 'm2']);
const spec = async () => (await agent.get('pxes'))[0].spec;
const names = async () => (await spec()).machines.map(({ name }) => name);

/** script(1) runs the command on a pseudo-terminal, and types its own input there. */
const onTerminal = (args: string, typed = '') =>
  local.attempt(['script', '-qec', `"$NODE" "$PXELET" apply ${args}`, '/dev/null'], {
    stdin: typed,
    env: {
      SHELL: '/bin/sh',
      NODE: PXELET[0],
      PXELET: PXELET[1],
      FILE: file,
      PXELET_CONFIG: agent.configFile,
    },
  });

beforeAll(async () => {
  agent = await startAgent();
  writeFileSync(join(agent.assetDir, 'kernel'), 'kernel');
  writeFileSync(file, WORKERS);
  await agent.cli(['apply', '-f', file]);
});

test('a dry run, diff and a script all name the machine that goes, and none asks', async () => {
  await adopt();
  expect(await agent.cli(['apply', '-f', file, '--dry-run'])).toBe(
    `pxe/workers configured (dry run)\n${NOTES}`,
  );
  expect((await agent.tryCli(['diff', '-f', file])).stdout).toContain(`would be configured\n${NOTES}`);
  expect(await names()).toEqual(['m1', 'm2']);
  expect(await agent.cli(['apply', '-f', file])).toBe(`pxe/workers configured\n${NOTES}`);
  expect(await names()).toEqual(['m1']);
});

test('on a terminal it asks, and only a yes undoes the edit', async () => {
  await adopt();
  for (const typed of ['n\n', '\n', '\x04']) {
    const { code, stdout } = await onTerminal('-f "$FILE"', typed);
    expect(stdout.replaceAll('\r', '')).toContain(NOTES + QUESTION);
    expect([code, await names()]).toEqual([1, ['m1', 'm2']]);
  }
  expect((await onTerminal('-f "$FILE"', 'y\n')).code).toBe(0);
  expect(await names()).toEqual(['m1']);
});

test('it asks too when the file itself was typed on the terminal', async () => {
  await adopt();
  expect(await onTerminal('-f -', `${WORKERS}\x04y\n`)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining(QUESTION),
  });
  expect(await names()).toEqual(['m1']);
});

test.each(['-f "$FILE" --yes', '-f - <"$FILE"', '-f "$FILE" | cat'])(
  'apply %s does not ask',
  async (args) => {
    await adopt();
    const { stdout } = await onTerminal(args);
    expect(stdout).toContain('removes the machine m2');
    expect(stdout).not.toContain(QUESTION);
    expect(await names()).toEqual(['m1']);
  },
);

test('an export is merged without a question, each time that it is edited', async () => {
  writeFileSync(file, await agent.cli(['get', 'pxe', 'workers', '-o', 'yaml']));
  await adopt();
  for (const disk of ['sdb', 'sdc']) {
    writeFileSync(file, readFileSync(file, 'utf8').replace(/disk: sd./, `disk: ${disk}`));
    expect((await onTerminal('-f "$FILE"')).stdout).toContain('keeps a newer edit of spec.machines[m2]');
    expect([(await spec()).vars, await names()]).toEqual([{ disk }, ['m1', 'm2']]);
  }
});
