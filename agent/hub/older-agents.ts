/** What an agent of the first release cannot read. Such an agent would store the spec, and serve its last good plan. */
import { rawMachines, type RawSpec } from '../api/spec.ts';
import { isRecord } from '../lib/json.ts';

const FIELDS = {
  '': [
    'policy',
    'boot',
    'assets',
    'files',
    'vars',
    'secrets',
    'k3s',
    'install',
    'machines',
    'manifests',
    'suspend',
  ],
  'k3s.': ['server'],
  'install.': ['timeout', 'attempts', 'window', 'maxUnavailable'],
  'machines[].': ['name', 'macs', 'address', 'vars', 'installed', 'reinstall', 'localBoot'],
};
/** Within a Liquid tag or output, and outside its strings. */
const NEWER_VARIABLE = /(?<![\w.-])(site|machine\.hardware|urls\.k3sInstall)(?![\w-])/;

/** The first field or template variable of the spec that came after the first release. */
export function newerFeatureIn(spec: RawSpec): string | undefined {
  const unknownIn = (prefix: keyof typeof FIELDS, value: unknown): string[] =>
    Object.keys(isRecord(value) ? value : {}).flatMap((key) =>
      FIELDS[prefix].includes(key) ? [] : `spec.${prefix}${key}`,
    );
  const templates: unknown[] = [
    isRecord(spec.boot) && spec.boot.args,
    isRecord(spec.files) && Object.values(spec.files),
    spec.manifests,
  ].flat();
  const tags = templates.flatMap(
    (text) => (typeof text === 'string' && text.match(/\{[{%][^{}]*[}%]\}/g)) || [],
  );
  return [
    ...unknownIn('', spec),
    ...unknownIn('k3s.', spec.k3s),
    ...unknownIn('install.', spec.install),
    ...rawMachines(spec).flatMap((entry) => unknownIn('machines[].', entry)),
    ...tags.flatMap(
      (tag) => NEWER_VARIABLE.exec(tag.replace(/"[^"]*"|'[^']*'/g, ''))?.[0].replace(/.+/, '{{ $& }}') ?? [],
    ),
  ][0];
}
