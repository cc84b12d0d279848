/** The text of the config: a commented one for a new site, or the operator's own with only the named keys changed. */
import { isDeepStrictEqual } from 'node:util';
import { isCollection, isMap, parseDocument } from 'yaml';
import { configSchema } from '../../api/config.ts';
import { parseDocuments, toYaml } from '../../lib/input/documents.ts';
import { isRecord } from '../../lib/json.ts';

type Values = Record<string, unknown>;
type Path = (string | number)[];

/** A key that is undefined stays as it is. */
export interface Settings {
  network?: {
    interface: string;
    dhcp?: string;
    range?: string;
    router?: string;
    dns?: string[];
    unknown?: string;
  };
  removeInterface?: string;
  cluster?: { kubeconfig?: string; namespace?: string; failover?: boolean };
  hub?: { kubeconfig: string; site: string };
}

const HEADER = `# The agent's settings for this host. After an edit, run "systemctl reload pxelet".
# A key that is commented out shows its default, or an example where it has none.
`;

const EXAMPLES: Record<keyof typeof configSchema.shape, unknown> = {
  stateDir: '/var/lib/pxelet',
  assetDirs: ['/srv/pxelet'],
  installerDir: '/usr/lib/pxelet-installer',
  networks: [{ interface: 'eth1', dhcp: 'proxy' }],
  http: { port: 8069 },
  admin: { listen: '127.0.0.1:8070' },
  cluster: { kubeconfig: '/etc/pxelet/kubeconfig', namespace: 'pxelet' },
  hub: { kubeconfig: '/etc/pxelet/hub.kubeconfig', site: 'store-0042' },
  downloads: { window: { start: '0 1 * * *', duration: '4h' }, bytesPerSecond: 500_000 },
  power: { commands: { pdu: '/usr/local/bin/switch-outlet' } },
  logLevel: 'info',
};

const HINTS: Record<string, string> = {
  networks:
    'dhcp is proxy (another server gives the leases), server or none.\n' +
    'A server takes a range (192.0.2.100-192.0.2.200), a router, dns, ntp and a leaseTime.',
  cluster: 'allowKinds and allowNamespaces say what spec.manifests may hold.',
};

const commented = (text: string): string => text.trimEnd().replace(/^/gm, '# ') + '\n';
const given = (values: Values = {}): [string, unknown][] =>
  Object.entries(values).filter(([, value]) => value !== undefined);

const newNetwork = (network: NonNullable<Settings['network']>): Values => ({
  ...Object.fromEntries(given(network)),
  dhcp: network.dhcp ?? 'proxy',
});

export function newConfig({ network, cluster, hub }: Settings): string {
  const values: Values = {
    networks: network && [newNetwork(network)],
    cluster: given(cluster).length ? cluster : undefined,
    hub,
  };
  const sections = Object.entries(configSchema.shape).map(([key, { description }]) => {
    const about = commented([description, HINTS[key]].filter(Boolean).join('\n'));
    const example = commented(toYaml({ [key]: (EXAMPLES as Values)[key] }));
    return about + (values[key] ? toYaml({ [key]: values[key] }) : example);
  });
  return [HEADER, ...sections].join('\n');
}

/** `text` must be a valid config. Its comments stay, and without a change so does every byte. */
export function editConfig(text: string, settings: Settings): { text: string; changes: string[] } {
  const { value } = parseDocuments(text, 'the config')[0] ?? {};
  const current = isRecord(value) ? value : {};
  // Under this schema every scalar is text, so each is written back as it was spelt.
  const document = parseDocument(text, { schema: 'failsafe', strict: false });
  const changes: string[] = [];

  function set(path: Path, wanted: unknown, old: unknown): void {
    if (isDeepStrictEqual(old, wanted)) return;
    const [section = '', next] = path;
    if (!isMap(document.contents)) Object.assign(document, { contents: document.createNode({}) });
    if (!isCollection(document.get(section))) {
      document.set(section, document.createNode(typeof next === 'number' ? [] : {}));
    }
    document.setIn(path, parseDocument(toYaml(wanted), { schema: 'failsafe' }).contents);
    const name = path.join('.').replace(/\.(\d+)/, '[$1]');
    const was = old === undefined ? '' : ` (it was ${JSON.stringify(old)})`;
    changes.push(`${name} is now ${JSON.stringify(wanted)}${was}`);
  }

  function setAll(path: Path, wanted: Values | undefined, old: unknown): void {
    for (const [key, each] of given(wanted)) set([...path, key], each, isRecord(old) ? old[key] : undefined);
  }

  const { network, removeInterface, cluster, hub } = settings;
  const listed = (current.networks ?? []) as Values[];
  const networks = listed.filter((other) => other.interface !== removeInterface);
  if (removeInterface !== undefined) {
    for (const [index, other] of [...listed.entries()].reverse())
      if (!networks.includes(other)) document.deleteIn(['networks', index]);
    if (networks.length < listed.length) changes.push(`${removeInterface} is no longer among the networks`);
  }
  if (network) {
    const index = networks.findIndex((other) => other.interface === network.interface && !other.subnet);
    if (index === -1) set(['networks', networks.length], newNetwork(network), undefined);
    else setAll(['networks', index], network, networks[index]);
  }
  setAll(['cluster'], cluster, current.cluster);
  setAll(['hub'], hub, current.hub);
  const style = { lineWidth: 0, flowCollectionPadding: false };
  return { text: changes.length ? document.toString(style) : text, changes };
}
