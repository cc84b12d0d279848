/** Whether a spec gives machines other settings, by the site's own rule of what a system is. */
import { isDeepStrictEqual as same } from 'node:util';
import { AGENT_FIELD, secretFields } from '../../api/plan.ts';
import { pxeSpec } from '../../api/pxe.ts';
import type { RawSpec } from '../../api/spec.ts';
import { placeholderAssets } from '../../site/plan/render/facts.ts';
import { type SystemId, wantedSystem } from '../../site/plan/settings.ts';

/**
 * Each machine's system under `spec.image`, but for its image. A Secret's name stands in for its values. A server's
 * settings cover the digest of the agent's package, which the spec holds only for a URL. Otherwise give `agentSha256`.
 */
export function settingsOf(
  raw: RawSpec,
  agentSha256?: string,
): Map<string, Pick<SystemId, 'settings' | 'secrets'>> {
  const spec = raw.image ? pxeSpec.safeParse(raw).data : undefined;
  if (!spec) return new Map();
  const secrets = Object.fromEntries(secretFields(spec).map(({ name }) => [name, { name }]));
  const assets = placeholderAssets(spec);
  if (agentSha256) assets[AGENT_FIELD] = { sha256: agentSha256, size: 0, name: '', folder: false };
  const plan = { name: '', namespace: '', spec, assets, secrets };
  return new Map(spec.machines.map((machine) => [machine.name, wantedSystem(plan, machine)]));
}

export const changesSettings = (from: RawSpec, to: RawSpec): boolean =>
  !same(settingsOf(from), settingsOf(to));
