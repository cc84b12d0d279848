/** The files that are made from the schemas. A test fails when one differs from what is committed. */
import { siteCrds } from '../agent/api/site-crds.ts';
import { toYaml } from '../agent/input/documents.ts';

const HEADER = '# Made by "npm run generate". Change the source, not this file.\n';

export function generatedFiles(): Record<string, string> {
  return Object.fromEntries(
    siteCrds().map((crd) => [`manifests/crds/${crd.metadata.name}.yaml`, HEADER + toYaml(crd)]),
  );
}
