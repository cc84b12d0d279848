import { expect, test } from 'vitest';
import { jsonPatch } from '../../agent/kube/json-patch.ts';

const entry = (name: string, more = {}) => ({ name, long: 'x'.repeat(500), ...more });

test('a change in a list tests the name at its position, and leaves the other entries alone', () => {
  const before = ['a', 'b', 'c', 'd'].map((name) => entry(name));
  expect(jsonPatch('/list', before, [entry('b'), entry('c', { 'x/~y': 1 }), entry('d'), entry('e')])).toEqual(
    [
      { op: 'test', path: '/list/0/name', value: 'a' },
      { op: 'remove', path: '/list/0' },
      { op: 'test', path: '/list/1/name', value: 'c' },
      { op: 'add', path: '/list/1/x~1~0y', value: 1 },
      { op: 'add', path: '/list/3', value: entry('e') },
    ],
  );
});

test('a small value is replaced whole, and an equal one not at all', () => {
  expect(jsonPatch('/v', { a: 1, b: 1 }, { a: 2, b: 2 })).toEqual([
    { op: 'replace', path: '/v', value: { a: 2, b: 2 } },
  ]);
  expect(jsonPatch('/v', { a: [1] }, { a: [1] })).toEqual([]);
});
