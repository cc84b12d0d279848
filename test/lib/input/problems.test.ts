import { expect, test } from 'vitest';
import * as z from 'zod';
import { configSchema } from '../../../agent/api/config.ts';
import { formatProblem, problemsOf } from '../../../agent/lib/input/problems.ts';

const problems = (schema, value) => problemsOf(schema.safeParse(value).error, schema).map(formatProblem);

test('the faults of a config are put in plain words', () => {
  const config = {
    stateDir: 7,
    assetDirs: [''],
    networks: [{ dhcp: 'on', leasetime: '1h', colour: 'red', router: '192.0.2' }],
    http: { port: 70_000 },
    cluster: { allowNamespaces: ['A'] },
    hub: [],
    donwloads: {},
  };
  expect(problems(configSchema, config)).toEqual([
    'stateDir: expected text, not a number: put it in quotes',
    'assetDirs[0]: must not be empty',
    'networks[0].interface: is required',
    'networks[0].dhcp: expected "proxy" or "server" or "none"',
    'networks[0].router: "192.0.2" is not an IPv4 address such as 192.0.2.1',
    'networks[0].leasetime: unknown field: did you mean "leaseTime"?',
    'networks[0].colour: unknown field',
    'http.port: must be at most 65535',
    'cluster.allowNamespaces[0]: use lower-case letters, digits and "-"',
    'hub: expected a map, not a list',
    'donwloads: unknown field: did you mean "downloads"?',
  ]);
});

test('a union reports its nearest alternative, or all of them', () => {
  const either = z.union([
    z.strictObject({ path: z.string() }),
    z.strictObject({ url: z.string(), sha256: z.string() }),
  ]);
  const schema = z.object({ a: either, b: either, c: z.union([z.string(), z.array(z.string())]) });
  expect(problems(schema, { a: { url: 'x' }, c: {} })).toEqual([
    'a.sha256: is required',
    'b: is required',
    'c: expected text or a list, not a map',
  ]);
});

test('a bad key of a map is a problem at that key', () => {
  const schema = z.record(z.string().max(3), z.string());
  expect(problems(schema, { 'a.cfg': '' })).toEqual(['["a.cfg"]: bad name: must have at most 3 characters']);
});
