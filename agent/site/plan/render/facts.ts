import type { Asset, AssetSource } from '../../../api/asset.ts';
import type { Hardware } from '../../../api/hardware.ts';
import type { PxeSpec } from '../../../api/pxe.ts';
import { assetFields, type Plan } from '../../../api/plan.ts';

/** What only a site knows about the network that a machine is on. */
export interface NetworkFacts {
  /** The agent's address and HTTP port there. */
  host: string;
  prefix: number;
  router?: string;
  dns: readonly string[];
}

/** What only a site knows about a machine. */
export interface MachineFacts {
  network: NetworkFacts;
  /** Makes its URLs unguessable. */
  token: string;
  joinToken: string;
  hardware?: Hardware;
  join?: JoinFacts;
}

/** How a machine finds the cluster. Without these facts, its config is used as written. */
export interface JoinFacts {
  founds: boolean;
  /** Of a cluster that it has founded already. */
  onEtcd?: boolean;
  /** The address of a server that is up. */
  live?: string;
  /** The names and addresses of those that are not, or that the machine is. */
  down: string[];
}

export const PLACEHOLDER_NETWORK: NetworkFacts = {
  host: 'AGENT-ADDRESS:8069',
  prefix: 24,
  router: 'ROUTER-ADDRESS',
  dns: ['DNS-ADDRESS'],
};

export const PLACEHOLDER_FACTS: MachineFacts = {
  network: PLACEHOLDER_NETWORK,
  token: 'TOKEN',
  joinToken: 'JOIN-TOKEN',
};

/** Stands in for an asset that is not on site, so that templates can be checked without it. */
export function placeholderAsset(source: AssetSource): Asset {
  const location = 'url' in source ? new URL(source.url).pathname : source.path;
  return {
    sha256: 'url' in source ? source.sha256 : 'SHA256',
    size: 0,
    name: location.split('/').findLast(Boolean) ?? 'asset',
    folder: 'path' in source && location.endsWith('/'),
  };
}

export function placeholderAssets(spec: PxeSpec): Plan['assets'] {
  return Object.fromEntries(assetFields(spec).map(({ field, source }) => [field, placeholderAsset(source)]));
}

const placeholderValue = (name: string, key: string): string => `SECRET-${name}-${key}`;

export const hasPlaceholderSecret = ({ secrets }: Plan): boolean =>
  Object.entries(secrets).some(([name, data]) =>
    Object.entries(data).every(([key, value]) => value === placeholderValue(name, key)),
  );

/** Stands in for a Secret whose keys are unknown: it has every key. */
export function placeholderSecret(name: string): Record<string, string> {
  const isKey = (key: string | symbol): key is string =>
    typeof key === 'string' && !/^(toLiquid|toValue|then|next)$/.test(key);
  const value = (key: string): string => placeholderValue(name, key);
  return new Proxy(
    {},
    {
      get: (_, key) => (isKey(key) ? value(key) : undefined),
      getOwnPropertyDescriptor: (_, key) =>
        isKey(key) ? { value: value(key), configurable: true } : undefined,
    },
  );
}
