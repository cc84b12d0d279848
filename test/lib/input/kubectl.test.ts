import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseDocuments, toYaml } from '../../../agent/lib/input/documents.ts';
import { readDocuments } from '../../../agent/lib/input/files.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { local } from '../../lab/process.ts';
import { tool } from '../../lab/tools.ts';

const HEAD = 'apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: a}\n';
const object = (v) => ({ apiVersion: 'example.com/v1', kind: 'Sample', metadata: { name: 'a' }, v });
const json = (v, indent?) => JSON.stringify(object(v), null, indent);
const sampling = { seed: Number(process.env.FUZZ_SEED ?? 1), numRuns: 3000 };

function fileOf(content) {
  const file = join(tempDir('input'), 'sample.yaml');
  writeFileSync(file, content);
  return file;
}

async function kubectlReads(target) {
  const command = [tool('kubectl'), 'label', '--local', '-f', target, 'read=yes', '-o', 'json'];
  const printed = await local.run(command, { env: { KUBECONFIG: '/dev/null' } });
  return printed
    .split(/^(?=\{)/m)
    .map((text) => JSON.parse(text))
    .map(meaning);
}

const meaning = ({ apiVersion, kind, v }) => ({ apiVersion, kind, v });
const weRead = async (target) => (await readDocuments(target)).map(({ value }) => meaning(value));

const SCALARS = `0644 0o7 089 08.5 1e3 1E+3 1_000 1__0 _1 0x_1F 0b11 -0b11 0x +1 .5 1. -.5e1 e5 . 0b12ab
  52:54:00:12:34:56 1:30 2026-01-01 2026-01-01T10:00:00Z y Y n on Off yes yEs NO ~ Null nULL = << 525400123456
  001122334455 5254001234e5 -0 -0.0 1.10 192.0.2.1 "on" '0644'`;

/** The library and kubectl read these differently, or would round them. */
const AMBIGUOUS = '0O7 0X1f 0b-1 -0o7 1_0.5 .5_0 ._5 1e999 99999999999999999999 0xfffffffffffffffff';

const TWO = `${HEAD}v: {text: "é€😀", block: 1}\n---\n${HEAD}v: |\n  one\n  two\n`;

test.each([
  [
    'scalars',
    `${HEAD}v:\n${SCALARS.split(/\s+/)
      .map((scalar) => `- ${scalar}\n`)
      .join('')}- \n`,
  ],
  ['tags', `${HEAD}v: [!!str 1, !!str 1_0.5, !!int "3", !!bool yes, !!binary aGk=, ! 12, !!null ~]`],
  ['keys', `${HEAD}v: {1: a, true: b, 1.5: c, "on": d}`],
  ['brackets over several lines', `${HEAD}v:\n  a: [\n    x,\n    {b: c},\n  ]\n  e: "one\n   two"\n`],
  ['comments with no space', `${HEAD}v:\n- "a"#b\n- [c]#d\n- e#f\n`],
  ['duplicate keys', `${HEAD}v: {a: {x: 1}, b: 1, a: {z: 2}}`],
  ['merge keys', `${HEAD}x: &x {a: 2, b: 2}\nv: {e: 1, <<: [*x, {b: 3, c: 3, d: 3}], c: 4, "<<": 5}`],
  ['a merge key as yq writes it', `${HEAD}v: {!!merge <<: {a: 1}, b: <<}`],
  ['anchors set again', `${HEAD}v: [&a 1, &b [*a], &a 2, *b, *a, {&k key: *k }]`],
  ['__proto__', `${HEAD}v: {__proto__: {a: 1}, b: {<<: {__proto__: {c: 1}}}, constructor: 1}`],
  [
    'blocks',
    `${HEAD}v:\n- >\n  a\n  b\n\n   c\n- |+\n  a\n\n- |2-\n    a\n- a\n  b\n- "a\\\n  b\\x41\\e\\_"\n- |\n  no end`,
  ],
  ['empty documents', `---\n# nothing\n---\n${HEAD}v: 1\n...\n--- # comment\nnull\n---\n${HEAD}v: 2\n---\n`],
  ['a List', `apiVersion: v1\nkind: List\nitems:\n- ${json(1)}\n- ${json(2)}\n`],
  [
    'a typed list',
    '{"apiVersion": "v1", "kind": "SecretList", "items": [{"metadata": {"name": "a"}, "v": 1}]}',
  ],
  ['a JSON stream', `${json('a"}\\', '\t')}${json([1e21, '12345678901234567890'])}\n${json('\u2028')}`],
  ['JSON with duplicate keys', json(1).replace('"v":1', '"v":1,"v":"\\/\\ud83d\\ude00"')],
  ['a byte-order mark and CRLF', `\uFEFF${TWO.replaceAll('\n', '\r\n')}`],
  ['UTF-16', Buffer.from(`\uFEFF${TWO.replaceAll('\n', '\r\n')}`, 'utf16le')],
  ['big-endian UTF-16', Buffer.from(`\uFEFF${json('é')}`, 'utf16le').swap16()],
])('we read %s as kubectl does', async (_, content) => {
  const file = fileOf(content);
  expect(JSON.stringify(await weRead(file), sorted)).toBe(JSON.stringify(await kubectlReads(file), sorted));
});

function sorted(_, value) {
  if (typeof value !== 'object' || !value || Array.isArray(value)) return value;
  return Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)));
}

test.each([
  '.inf',
  '{~: 1}',
  '{{ a }}',
  '*a',
  '&a [*a]',
  '{<<: 1}',
  '!!int a',
  '"\\q"',
  'a: b',
  '\x01',
  '[1',
  '\n\ta: 1',
])('we refuse %j as kubectl does', async (value) => {
  const file = fileOf(`${HEAD}v: ${value}\n`);
  await expect(kubectlReads(file)).rejects.toThrow(/exited with 1/);
  await expect(weRead(file)).rejects.toThrow(/sample.yaml:[45]: /);
});

test.each([
  ...AMBIGUOUS.split(' ').map((value) => [value, 'put it in quotes']),
  ...['on', '0x10', '1.10', '1e7'].map((key) => [`{${key}: a}`, 'YAML reads this key as']),
  ['{a: 1, <<: {a: 2}}', 'put "<<" first'],
  ['!secret', 'quote a value that starts with !'],
  ['[\nx]', 'indent the lines within brackets'],
  ['"one\ntwo"', 'a line in quotes is not indented'],
])('we refuse %j, which kubectl takes, and say how to write it', async (value, remedy) => {
  const file = fileOf(`${HEAD}v: ${value}\n`);
  await kubectlReads(file);
  await expect(weRead(file)).rejects.toThrow(new RegExp(`sample.yaml:[45]: .*${remedy}`));
});

test('generated scalars that look like numbers mean the same, or are refused', async () => {
  const unit = fc.constantFrom(...'000117899__..eExXoObB+-:af');
  const scalars = fc
    .sample(fc.string({ unit, minLength: 1, maxLength: 7 }), sampling)
    .filter((text) => !/:$|^-$/.test(text));
  const taken = scalars.filter((scalar) => {
    try {
      return parseDocuments(`- ${scalar}`, 'scalar');
    } catch (error) {
      expect(String(error)).toContain('put it in quotes');
      return false;
    }
  });
  expect(taken.length / scalars.length).toBeGreaterThan(0.95);
  const file = fileOf(`${HEAD}v:\n${taken.map((scalar) => `- ${scalar}\n`).join('')}`);
  expect(sameZero(await weRead(file))).toEqual(sameZero(await kubectlReads(file)));
});

const sameZero = (value) => JSON.parse(JSON.stringify(value));

test('kubectl and we both read back what toYaml writes', async () => {
  const pieces = [
    ...' \n\n\t\r#:-?,[]{}&*!|>\'"%@`\\~=.01ay\0\x7f\x85\xa0\u2028\uFEFF\uFFFDé😀',
    '---',
    '...',
    '<<',
    ': ',
  ];
  const text = fc.oneof(
    fc.string({ unit: fc.constantFrom(...pieces), maxLength: 8 }),
    fc.constantFrom(...`${SCALARS} ${AMBIGUOUS}`.split(/\s+/)),
  );
  const leaf = fc.oneof(text, text, text, fc.integer(), fc.constantFrom(null, true, 0.1, 1e21, 1e-7));
  const values = fc.sample(fc.oneof(leaf, fc.dictionary(text, leaf, { maxKeys: 2 })), sampling);
  const expected = [meaning(object(sameZero(values)))];
  const yaml = toYaml(object(values));
  expect(parseDocuments(yaml, 'out').map(({ value }) => meaning(value))).toEqual(expected);
  expect(await kubectlReads(fileOf(yaml))).toEqual(expected);
});

test("a folder gives the files that kubectl takes, in kubectl's order", async () => {
  const dir = tempDir('input');
  for (const name of ['b.yml', 'a.json', 'Z.yaml', '.hidden.yaml', 'notes.txt', 'c.YAML']) {
    writeFileSync(join(dir, name), json(name));
  }
  expect(await weRead(dir)).toEqual(await kubectlReads(dir));
});
