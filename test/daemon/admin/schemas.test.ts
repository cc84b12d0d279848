/** The editors' schemas, in a validator that is not zod. */
import { readdirSync, readFileSync } from 'node:fs';
import Ajv from 'ajv';
import { expect, test } from 'vitest';
import { parseDocuments } from '../../../agent/lib/input/documents.ts';
import { pxe } from '../../site/lone-agent.ts';

const validator = (name) =>
  new Ajv().compile(JSON.parse(readFileSync(`manifests/schemas/${name}.schema.json`, 'utf8')));

test('the PXE schema accepts every example, and refuses a misspelt field or a bad MAC', () => {
  const validate = validator('pxe');
  const examples = readdirSync('manifests/examples')
    .filter((name) => name.endsWith('.yaml'))
    .flatMap((name) => parseDocuments(readFileSync(`manifests/examples/${name}`, 'utf8'), name))
    .filter(({ value }) => value.kind === 'PXE');
  expect(examples.length).toBeGreaterThan(5);
  for (const { value } of examples) expect(validate(value) || validate.errors).toBe(true);
  expect(validate(pxe())).toBe(true);
  expect(validate(pxe({ machnes: [] }))).toBe(false);
  expect(validate(pxe({ machines: [{ name: 'a', macs: ['52:54'] }] }))).toBe(false);
});

test('the config schema requires no key, and refuses an invalid value', () => {
  const validate = validator('config');
  expect(validate({})).toBe(true);
  expect(validate({ networks: [{ interface: 'eth1', dhcp: 'server', leaseTime: '1h' }], http: {} })).toBe(
    true,
  );
  expect(validate({ networks: [{ interface: 'eth1', dhcp: 'relay' }] })).toBe(false);
});
