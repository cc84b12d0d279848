/** How `apply` treats the edits that were made outside the applied file. */
import { rmSync } from 'node:fs';
import { beforeEach, describe, expect, test } from 'vitest';
import { LIMITS } from '../../../agent/api/limits.ts';
import { install } from '../firmware.ts';
import { machine, macOf, pxe, startSite, type TestSite } from '../lone-agent.ts';

let site: TestSite;
beforeEach(async () => void (site = await startSite()));

const exported = () => JSON.parse(JSON.stringify(site.ask().pxes()[0]));
const spec = () => exported().spec;
const names = () => spec().machines?.map(({ name }) => name);
const adopt = (n: number) => site.ask().addMachines('workers', [machine(n) as never]);
const peerEdits = (change: object) => site.receive(pxe({ ...spec(), ...change }));
const apply = (document: object, more: object = {}) =>
  site.ask().apply({ documents: [document], files: ['/a.yaml'], ...more });
const withSpec = (file, change: object) => ({ ...file, spec: { ...file.spec, ...change } });
const refusal = async (document: object, more?: object) => (await apply(document, more)).findings[0]?.message;

describe('a file', () => {
  test.each([undefined, null])(
    'with machines: %s keeps the machines, and an empty list removes them',
    async (machines) => {
      await apply(pxe({ machines }));
      await adopt(1);
      expect((await apply(pxe({ machines }))).pxes).toEqual([
        { name: 'workers', change: 'unchanged', wipes: [] },
      ]);
      await apply(pxe({ machines, vars: { a: 1 } }));
      expect(spec()).toMatchObject({ vars: { a: 1 }, machines: [machine(1)] });
      expect((await apply(pxe({ machines: [] }))).pxes[0].notes).toContain('removes the machine node-1');
      expect(names()).toBeUndefined();
    },
  );

  test('is checked with the machines that it keeps, and brings back none of a deleted PXE', async () => {
    await apply(pxe());
    expect(await refusal(pxe({ machines: undefined, files: { a: '{{ vars.rack }}' } }))).toContain('node-1');
    await site.ask().deletePxe('workers');
    await apply(pxe({ machines: undefined }));
    expect(names()).toBeUndefined();
  });

  test('needs no confirmation to undo its own edits', async () => {
    for (const a of [1, 2, 3]) {
      const reply = await apply(pxe({ vars: { a }, machines: [machine(a)] }), { answered: '' });
      expect([reply.question, spec().vars]).toEqual([undefined, { a }]);
    }
  });

  test.each<[string, () => unknown]>([
    ['spec.machines[node-2]', () => adopt(2)],
    ['spec.machines[node-1]', () => peerEdits({ machines: undefined })],
    [
      'spec.machines[node-1].reinstall',
      () => install(site, macOf(1)).then(() => site.ask().reinstall('node-1')),
    ],
    ['spec.vars.a', () => peerEdits({ vars: { a: 2 } })],
    ['spec.vars.a', () => peerEdits({ vars: undefined })],
    ['spec.vars.a', () => apply(pxe({ vars: { a: 2 } }), { files: ['/b.yaml'] })],
  ])('needs a confirmation to undo an edit of %s from elsewhere (%#)', async (field, edit) => {
    const file = pxe({ vars: { a: 1 } });
    await apply(file);
    await edit();
    await site.restart();
    const before = spec();
    const { question, pxes } = await apply(file, { answered: '' });
    expect(pxes[0].notes?.at(-1)).toBe(`undoes an edit of ${field} that was not made in this file`);
    expect(spec()).toEqual(before);
    expect((await apply(file, { answered: question })).pxes[0].notes).toEqual(pxes[0].notes);
    expect(spec()).toEqual(file.spec);
  });

  test('asks again if there is a further edit before the answer', async () => {
    await apply(pxe());
    await peerEdits({ vars: { a: 1 } });
    const { question } = await apply(pxe(), { answered: '' });
    await peerEdits({ vars: { a: 2 } });
    expect((await apply(pxe(), { answered: question })).question).toBeDefined();
    expect(spec().vars).toEqual({ a: 2 });
  });
});

describe('an export', () => {
  let file;
  beforeEach(async () => {
    await site.apply(pxe({ vars: { a: 0, b: 0 } }));
    file = exported();
  });

  test('makes its own edits and removals, and keeps the others', async () => {
    await peerEdits({ vars: { a: 0, b: 1 }, machines: [machine(1), machine(2)] });
    const { pxes } = await apply(withSpec(file, { vars: { b: 0 }, machines: [machine(3)] }), {
      answered: '',
    });
    expect([spec().vars, names()]).toEqual([{ b: 1 }, ['node-3', 'node-2']]);
    expect(pxes[0].notes).toEqual([
      'removes the machine node-1',
      'keeps a newer edit of spec.machines[node-2]',
      'keeps a newer edit of spec.vars.b',
    ]);
  });

  test('keeps the machines if their key is taken out', async () => {
    await adopt(2);
    await apply(withSpec(file, { machines: undefined }));
    expect(names()).toEqual(['node-1', 'node-2']);
  });

  test('is refused where both have changed a field, unless it is to replace the spec', async () => {
    await peerEdits({ vars: { a: 1, b: 1 } });
    const edited = withSpec(file, { vars: { a: 2, b: 0 } });
    expect(await refusal(edited)).toBe('spec.vars.a was changed to 1 while you edited it');
    expect(spec().vars).toEqual({ a: 1, b: 1 });
    await apply(edited, { replace: true });
    expect(spec().vars).toEqual({ a: 2, b: 0 });
  });

  test.each(['/a.yaml', '/copy.yaml', ''])(
    'makes its edits once, if it is applied again as "%s"',
    async (path) => {
      await install(site, macOf(1));
      const edited = withSpec(file, {
        vars: { a: 1, b: 0 },
        machines: [machine(1, { reinstall: 1 }), machine(2)],
      });
      await apply(edited);
      await peerEdits({ vars: { a: 2, b: 0 }, machines: [machine(1)] });
      expect((await apply(edited, { files: [path] })).pxes).toMatchObject([
        { change: 'unchanged', wipes: [] },
      ]);
    },
  );

  test('can be edited and applied again and again, also back to what it was', async () => {
    await adopt(2);
    for (const a of [1, 2, 0]) {
      await apply(withSpec(file, { vars: { a, b: 0 } }));
      expect([spec().vars.a, names()]).toEqual([a, ['node-1', 'node-2']]);
    }
  });

  test.each(['/b.yaml', ''])(
    "does not undo the edit of another's export of that revision, as %j",
    async (path) => {
      await apply(withSpec(file, { vars: { a: 1, b: 0 } }), { files: [path && '/a.yaml'] });
      await apply(withSpec(file, { vars: { a: 0, b: 1 } }), { files: [path] });
      expect(spec().vars).toEqual({ a: 1, b: 1 });
    },
  );

  test('of the first release is known by its generation', async () => {
    delete file.metadata.annotations;
    await adopt(2);
    await apply(withSpec(file, { vars: { a: 1 } }));
    expect([spec().vars, names()]).toEqual([{ a: 1 }, ['node-1', 'node-2']]);
  });

  test('creates a PXE that was deleted, and can then be applied again', async () => {
    await site.ask().deletePxe('workers');
    for (const change of ['created', 'unchanged'])
      expect((await apply(withSpec(file, { vars: { a: 1 } }))).pxes).toMatchObject([{ change }]);
  });

  test.each<[string, () => Promise<unknown>]>([
    [
      'its PXE was deleted and created anew',
      async () => {
        await apply(file);
        await site.ask().deletePxe('workers');
        await site.apply(pxe({ vars: { a: 'new' } }));
      },
    ],
    [
      'its revision has left the history',
      async () => {
        for (let a = 1; a <= LIMITS.revisionsPerPxe; a++) await peerEdits({ vars: { a } });
      },
    ],
    [
      'a new store has used its number for another spec',
      async () => {
        await site.restart(() => rmSync(site.stateDir, { recursive: true }));
        await site.apply(pxe({ vars: { a: 'new' } }));
      },
    ],
  ])('is refused when %s', async (_, meanwhile) => {
    await meanwhile();
    const before = spec();
    expect(await refusal(withSpec(file, { suspend: true }))).toContain(
      'Export the PXE again, or give --replace',
    );
    expect(spec()).toEqual(before);
  });
});

test('adding a machine again by one of its NICs keeps the others', async () => {
  await site.apply(pxe({ machines: [machine(1, { macs: [macOf(1), macOf(2)] })] }));
  await site.ask().adopt(macOf(2) as never, { name: 'node-1', address: '192.0.2.9' });
  expect(site.ask().machines()[0].spec).toMatchObject({ macs: [macOf(1), macOf(2)], address: '192.0.2.9' });
});

test('an edit keeps what changed while the editor was open, and is checked together with that', async () => {
  const base = pxe().spec;
  await site.apply(pxe({ machines: [machine(1), machine(2)] }));
  const save = (spec: object) => site.ask().apply({ documents: [pxe(spec)], base });
  const clash = await save({ machines: [machine(1), machine(3, { macs: [macOf(2)] })] });
  expect(clash.findings[0].message).toContain('is already used');
  await save({ vars: { a: 1 } });
  expect(site.ask().pxes()[0].spec).toMatchObject({ vars: { a: 1 }, machines: [machine(1), machine(2)] });
});
