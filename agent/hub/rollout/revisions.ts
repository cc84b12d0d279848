/** A revision is a rollout's template, overrides and `upgrade`. This file checks one, and gives each site its spec. */
import { pxeSpec } from '../../api/pxe.ts';
import { type Revision, ROLLOUT_LIMITS, selects } from '../../api/rollout.ts';
import { canonicalSpec, childShape, type RawSpec, SPEC } from '../../api/spec.ts';
import { formatPath, problemsOf } from '../../lib/input/problems.ts';
import { digest, isRecord, type Shape } from '../../lib/json.ts';

export const revisionId = ({ template, overrides, upgrade }: Revision): string =>
  digest([template, overrides, upgrade]).slice(0, 12);

export function overlay(shape: Shape | undefined, under: unknown, over: unknown): unknown {
  if (!shape || !isRecord(under) || !isRecord(over)) return over;
  const laid = Object.entries(over).map(([key, value]) => [
    key,
    overlay(childShape(shape, key), under[key], value),
  ]);
  return { ...under, ...Object.fromEntries(laid) } as RawSpec;
}

/** Sites that get the same overrides get the same object. */
export function specsOf({ template, overrides }: Revision): (labels: Record<string, string>) => RawSpec {
  const specs = new Map<string, RawSpec>();
  return (labels) => {
    const chosen = overrides.map(({ sites }) => selects(sites, labels));
    const spec =
      specs.get(chosen.join()) ??
      canonicalSpec(
        overrides.reduce<unknown>(
          (under, { spec }, i) => (chosen[i] ? overlay(SPEC, under, spec) : under),
          template,
        ),
      );
    specs.set(chosen.join(), spec);
    return spec;
  };
}

/** What is wrong with the revision, or with the spec that it gives to any of these sites. */
export function faultOf(
  revision: Revision,
  sites: { name: string; labels: Record<string, string> }[],
): string | undefined {
  const { template, overrides } = revision;
  if (Buffer.byteLength(JSON.stringify([template, overrides])) > ROLLOUT_LIMITS.revisionBytes)
    return `the template and its overrides exceed the limit of ${ROLLOUT_LIMITS.revisionBytes} bytes: move large files to spec.assets`;
  const parts = [template, ...overrides.map(({ spec }) => spec)];
  if (parts.some((part) => 'machines' in part))
    return 'a template cannot have machines: each site lists its own';
  if (parts.some((part) => 'upgrade' in part))
    return 'a template cannot have upgrade: set spec.upgrade of the rollout to true';

  const specOf = specsOf(revision);
  for (const [spec, site] of new Map(sites.map(({ name, labels }) => [specOf(labels), name]))) {
    const { error } = pxeSpec.safeParse(spec);
    const [problem] = error ? problemsOf(error, pxeSpec) : [];
    if (problem) return `for ${site}, ${formatPath(['template', ...problem.path])}: ${problem.message}`;
  }
  return undefined;
}
