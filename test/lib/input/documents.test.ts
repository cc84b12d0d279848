import { expect, test } from 'vitest';
import { decodeText, parseDocuments, toYaml } from '../../../agent/lib/input/documents.ts';
import { readDocuments } from '../../../agent/lib/input/files.ts';
import { tempDir } from '../../lab/cleanup.ts';
import { local, script } from '../../lab/process.ts';

const parse = (text) => parseDocuments(text, 'f.yaml');

const FILE = `kind: First
---
kind: List
items:
  - kind: PXE
    spec:
      machines:
        - name: a
          macs:
            - bad
      files:
        a.cfg: |
          one
          {{ two }}
        b.cfg: "one\\ntwo"
`;

test.each([
  [['spec', 'machines', 0, 'macs', 0], undefined, 'f.yaml:10: spec.machines[0].macs[0]: wrong'],
  [['spec', 'boot', 'kernel'], undefined, 'f.yaml:6: spec.boot.kernel: wrong'],
  [['spec', 'files', 'a.cfg'], 2, 'f.yaml:14: spec.files["a.cfg"]: wrong'],
  [['spec', 'files', 'b.cfg'], 2, 'f.yaml:15: spec.files["b.cfg"]: wrong'],
  [[], undefined, 'f.yaml:5: wrong'],
])('a problem at %j names its line', (path, line, expected) => {
  expect(parse(FILE)[1].explain({ path, line, message: 'wrong' })).toBe(expected);
});

test('a problem in a JSON stream names its line', () => {
  const [, second] = parse('{"a": 1}\n{\n\t"a": [\n\t\t1,\n\t\t2\n\t]\n}');
  expect(second.explain({ path: ['a', 1], message: 'wrong' })).toBe('f.yaml:5: a[1]: wrong');
});

test.each([
  'password: "hunter2\\q"',
  'password: hunter2: x',
  'password: *hunter2',
  'password: |hunter2',
  'password: @hunter2',
  'password: !!int hunter2',
  'password: "hunter2',
  'password: !hunter2!x y',
])('a syntax error in %s names the line and not the text', (line) => {
  expect(() => parse(`a: 1\n${line}\n`)).toThrow(/^f\.yaml:2: (?!.*hunter2)/s);
});

// kubectl reads these in 1.34 and refuses them in 1.32, so they cannot be compared with every one.
test('a file that starts with a brace may go on as YAML', () => {
  const values = (text) => parse(text).map(({ value }) => value);
  expect(values('{"a": 1}\n---\na: on\n')).toEqual([{ a: 1 }, { a: true }]);
  expect(values('{a: [on, 0644,]}')).toEqual([{ a: [true, 420] }]);
});

test.each([
  ['```yaml\na: 1\n```', /:1: .*Markdown fence/],
  ['// note\n{"a": 1}', /:1: .*a comment starts with/],
  ['a: 1\nb:\u00A02\nc: 3', /:2: .*no-break/],
])('what pasting left in %j is named', (text, error) => expect(() => parse(text)).toThrow(error));

test('broken JSON names its line', () => {
  expect(() => parse('{"a": 1}\n{\n"a": 1\n"b": 2}')).toThrow(/^f.yaml:[34]: /);
});

test('what would be misread or lost is refused', () => {
  expect(() => parse('a: 9007199254740993')).toThrow(/:1: whole numbers are limited/);
  expect(() => parse('{"a":\n9007199254740993}')).toThrow(/:2: whole numbers are limited/);
  for (const text of ['a: {b:}', 'a: [?b]']) expect(() => parse(text)).toThrow(/:1: within brackets/);
  expect(() => parse('a: 1\n...\nb: 2\n')).toThrow(/:3: kubectl ignores what follows/);
  expect(() => decodeText(Buffer.from('a: 1\nb: \xe9', 'latin1'), 'f.yaml')).toThrow(/:2: not valid UTF-8/);
});

test.each(['!!timestamp 2020-01-01', '!!omap [a: 1]', '!!merge a'])('%s is refused, not misread', (value) => {
  expect(() => parse(`v: ${value}`)).toThrow('f.yaml:1: not valid YAML: a tag is unknown');
});

const doubling = Array.from({ length: 40 }, (_, n) => `a${n + 1}: &a${n + 1} [*a${n}, *a${n}]\n`).join('');

test.each([
  ['size', 'a'.repeat(9 * 2 ** 20), /limit of 8 MiB/],
  ['tokens', '\n'.repeat(2_000_000), /limit of 1000000 YAML tokens/],
  ['nested lists', '['.repeat(1_000_000), /100 levels deep/],
  ['nested blocks', '- '.repeat(1_000_000), /100 levels deep/],
  ['nested JSON', '{"a":'.repeat(1_000_000), /100 levels deep/],
  [
    'nesting by alias',
    `a: &a ${'['.repeat(60)}${']'.repeat(60)}\nb: ${'['.repeat(60)}*a${']'.repeat(60)}`,
    /100 levels/,
  ],
  ['aliased values', `a0: &a0 x\n${doubling}`, /limit of 200000 values/],
  ['aliased text', `a: &a ${'x'.repeat(100_000)}\nb: [${'*a,'.repeat(100)}]`, /aliases expand beyond/],
])('the limit on %s is named', (_, text, error) => expect(() => parse(text)).toThrow(error));

test('__proto__ stays data', () => {
  for (const text of ['__proto__: {a: 1}', '{"__proto__": {"a": 1}}']) {
    const [{ value }] = parse(text);
    expect([Object.keys(value), value.a]).toEqual([['__proto__'], undefined]);
    expect(toYaml(value)).toBe('__proto__:\n  a: 1\n');
  }
});

test('toYaml keeps a script readable', () => {
  expect(toYaml({ script: '#!ipxe\nboot\n', mode: '0644' })).toBe(
    'script: |\n  #!ipxe\n  boot\nmode: "0644"\n',
  );
});

test('a missing file, an empty folder and an endless file are explained', async () => {
  const dir = tempDir('input');
  await expect(readDocuments(`${dir}/a.yaml`)).rejects.toThrow(`${dir}/a.yaml: no such file or directory`);
  await expect(readDocuments(dir)).rejects.toThrow(/has no .yaml, .yml or .json file/);
  await expect(readDocuments('/dev/zero')).rejects.toThrow(/limit of 8 MiB/);
});

test('"-" reads standard input', async () => {
  const printed = await local.run(script(new URL('print.ts', import.meta.url), '-'), { stdin: 'a: on\n' });
  expect(JSON.parse(printed)).toEqual([{ file: 'stdin', value: { a: true } }]);
});
