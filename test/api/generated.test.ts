import { readFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { siteCrds } from '../../agent/api/site-crds.ts';
import { generatedFiles } from '../../scripts/generated.ts';

test.each(Object.entries(await generatedFiles()))('%s is what "npm run generate" makes', (path, text) => {
  expect(readFileSync(path, 'utf8')).toBe(text);
});

test('the CRDs set no default, and describe every field', () => {
  const undescribed: string[] = [];
  function walk(schema: Record<string, never>, path: string) {
    expect(schema).not.toHaveProperty('default');
    for (const [key, field] of Object.entries<Record<string, never>>(schema.properties ?? {})) {
      if (!field.description) undescribed.push(`${path}.${key}`);
      walk(field, `${path}.${key}`);
    }
    for (const inner of [schema.items, schema.additionalProperties]) if (inner) walk(inner, path);
  }
  for (const crd of JSON.parse(JSON.stringify(siteCrds()))) {
    const { spec, status } = crd.spec.versions[0].schema.openAPIV3Schema.properties;
    walk({ properties: { spec, status } } as never, crd.spec.names.kind);
  }
  expect(undescribed).toEqual([]);
});
