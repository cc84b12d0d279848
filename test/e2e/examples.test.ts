import { readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { parse, parseAllDocuments } from 'yaml';
import { PXELET } from '../lab/agent.ts';
import { tempDir } from '../lab/cleanup.ts';
import { local } from '../lab/process.ts';

const EXAMPLES = 'manifests/examples';

const VALIDATORS: [RegExp, string[]][] = [
  [/^preseed\.cfg$/, ['debconf-set-selections', '--checkonly']],
  [/^user-data$/, ['cloud-init', 'schema', '--config-file']],
  [/\.ign$/, ['ignition-validate']],
  [/\.sh$/, ['bash', '-n']],
];

async function renderedFiles(example: string): Promise<Record<string, string>> {
  const output = await local.run([...PXELET, 'render', '-f', join(EXAMPLES, example)]);
  const objects = parseAllDocuments(output).map((document) => document.toJS());
  return objects.find(({ metadata }) => metadata.name.endsWith('-boot')).stringData;
}

test.each(readdirSync(EXAMPLES))(
  "%s renders, and its files pass their formats' validators",
  async (example) => {
    const files = await renderedFiles(example);
    expect(files['boot.ipxe']).toMatch(/^kernel http:/m);

    const dir = tempDir('example');
    for (const [name, text] of Object.entries(files)) {
      const validator = VALIDATORS.find(([pattern]) => pattern.test(name))?.[1];
      if (!validator) continue;
      writeFileSync(join(dir, name), text);
      const { code, stdout, stderr } = await local.attempt([...validator, join(dir, name)]);
      // Some of them only warn of a line that they cannot read.
      expect({ name, code, output: stdout + stderr }).toEqual({
        name,
        code: 0,
        output: expect.not.stringMatching(/warning|error/i),
      });
    }
    if (!['minimal.yaml', 'demo.yaml'].includes(example)) {
      expect(parse(files['k3s.yaml'])).toMatchObject({
        server: 'https://192.0.2.2:6443',
        token: expect.any(String),
      });
    }
  },
);
