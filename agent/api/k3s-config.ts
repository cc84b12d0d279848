/** The keys of k3s's config.yaml. Each is a flag of pkg/cli/cmds/server.go or agent.go in k3s's source. */
import * as z from 'zod';
import { closest, type Problem } from '../lib/input/problems.ts';
import { isRecord } from '../lib/json.ts';
import { TEMPLATE } from './values.ts';

type FlagType = 'boolean' | 'integer' | 'text';

const flags = (names: Record<FlagType, string>): Map<string, FlagType> =>
  new Map(
    Object.entries(names).flatMap(([type, list]) =>
      list.split(/\s+/).map((name) => [name, type as FlagType] as const),
    ),
  );

const AGENT_FLAGS = flags({
  boolean: `alsologtostderr debug disable-apiserver-lb disable-default-registry-endpoint docker enable-pprof
    nonroot-devices prefer-bundled-bin protect-kernel-defaults rootless selinux with-node-id`,
  integer: 'lb-server-port v',
  text: `airgap-extra-registry bind-address config container-runtime-endpoint data-dir default-runtime
    flannel-cni-conf flannel-conf flannel-iface image-credential-provider-bin-dir image-credential-provider-config
    image-service-endpoint kube-proxy-arg kubelet-arg log node-external-dns node-external-ip node-internal-dns
    node-ip node-label node-name node-taint pause-image private-registry resolv-conf server snapshotter token
    token-file vmodule vpn-auth vpn-auth-file`,
});

const SERVER_FLAGS = flags({
  boolean: `cluster-init cluster-reset disable-agent disable-apiserver disable-cloud-controller
    disable-controller-manager disable-etcd disable-helm-controller disable-kube-proxy disable-network-policy
    disable-scheduler embedded-registry etcd-disable-snapshots etcd-expose-metrics etcd-s3 etcd-s3-insecure
    etcd-s3-skip-ssl-verify etcd-snapshot-compress flannel-external-ip flannel-ipv6-masq kine-tls
    secrets-encryption supervisor-metrics tls-san-security`,
  integer: `advertise-port apiserver-port etcd-s3-retention etcd-snapshot-retention https-listen-port
    supervisor-port`,
  text: `advertise-address agent-token agent-token-file apiserver-bind-address cluster-cidr cluster-dns
    cluster-domain cluster-reset-restore-path datastore-cafile datastore-certfile datastore-endpoint
    datastore-keyfile default-local-storage-path disable egress-selector-mode etcd-arg etcd-s3-access-key
    etcd-s3-bucket etcd-s3-bucket-lookup-type etcd-s3-config-secret etcd-s3-endpoint etcd-s3-endpoint-ca
    etcd-s3-folder etcd-s3-proxy etcd-s3-region etcd-s3-secret-key etcd-s3-session-token etcd-s3-timeout
    etcd-snapshot-dir etcd-snapshot-name etcd-snapshot-reconcile-interval etcd-snapshot-schedule-cron
    flannel-backend helm-controller-arg helm-job-image kube-apiserver-arg kube-cloud-controller-arg
    kube-cloud-controller-manager-arg kube-controller-arg kube-controller-manager-arg kube-scheduler-arg
    no-deploy secrets-encryption-provider service-cidr service-node-port-range servicelb-namespace
    system-default-registry tls-san write-kubeconfig write-kubeconfig-group write-kubeconfig-mode`,
});

/** Later releases of k3s add flags to these families, and none of them has one that an agent takes. */
const SERVER_FAMILIES =
  /^(etcd|datastore|kine|helm|servicelb|secrets-encryption|tls-san|write-kubeconfig|apiserver)-/;

const SHORT_NAMES = new Map(
  Object.entries({
    c: 'config',
    d: 'data-dir',
    i: 'node-ip',
    l: 'log',
    o: 'write-kubeconfig',
    s: 'server',
    t: 'token',
  }),
);

/** A key that ends in `+` appends to the same flag. */
function flagOf(key: string): string {
  const name = key.replace(/\+$/, '');
  return SHORT_NAMES.get(name) ?? name;
}

const typeOf = (flag: string): FlagType | undefined => AGENT_FLAGS.get(flag) ?? SERVER_FLAGS.get(flag);

/** True for a key that `k3s server` takes, and that makes `k3s agent` exit. */
export function isServerOnly(key: string): boolean {
  const flag = flagOf(key);
  return SERVER_FLAGS.has(flag) || SERVER_FAMILIES.test(flag);
}

/** False for a key that a later k3s may have added, or that no k3s has. */
export const isKnownK3sKey = (key: string): boolean => typeOf(flagOf(key)) !== undefined;

const NAMES = [...AGENT_FLAGS.keys(), ...SERVER_FLAGS.keys()];

/** People paste command lines, environment variables and the spellings of other tools. */
function spellingProblem(key: string): string | undefined {
  const [word = ''] = key.replace(/^K3S_URL$/, 'server').split(/[=\s+]/);
  const plain = word
    .replace(/^(-+|K3S_)/, '')
    .replace(/([a-z])([A-Z])/g, '$1-$2')
    .replaceAll('_', '-')
    .toLowerCase();
  const meant = closest(plain, NAMES);
  if (meant) return `k3s has no such key: did you mean "${meant}"?`;
  return /^[a-z][a-z0-9-]*\+?$/.test(key)
    ? undefined
    : 'k3s has no such key: write the name of a flag without its dashes, such as "node-label"';
}

const LABEL_NAME = '[A-Za-z0-9]([-\\w.]{0,61}[A-Za-z0-9])?';
const LABEL_KEY = `([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?${LABEL_NAME}`;
const LABEL = new RegExp(`^${LABEL_KEY}\\s*=\\s*(${LABEL_NAME})?$`);
const TAINT = new RegExp(`^${LABEL_KEY}(=(${LABEL_NAME})?)?:(NoSchedule|PreferNoSchedule|NoExecute)$`);
const RESERVED_LABEL = /^([^/=]*\.)?(kubernetes|k8s)\.io\//;
/** The reserved labels that the kubelet may set all the same. It lists them when it exits on another. */
const KUBELET_LABEL =
  /^(([^/=]*\.)?(node|kubelet)\.kubernetes\.io\/|(beta\.)?kubernetes\.io\/(arch|os)=|kubernetes\.io\/hostname=|beta\.kubernetes\.io\/instance-type=|(topology|failure-domain\.beta)\.kubernetes\.io\/(region|zone)=)/;

function labelProblem(label: string): string | undefined {
  if (RESERVED_LABEL.test(label) && !KUBELET_LABEL.test(label))
    return 'the kubelet may not set this label, and would exit: use a prefix of your own, or "kubectl label" once the Node has joined';
  return TEMPLATE.test(label) || LABEL.test(label)
    ? undefined
    : 'expected a label such as "example.com/rack=a1": at most 63 letters, digits, "-", "_" and "." on each side of "="';
}

const RENAMES_NODE =
  'would give the Node another name than its machine, so pxelet could not find the Node: remove it';

/** No message quotes the text, which may come from a Secret. */
function textProblem(flag: string, text: string): string | undefined {
  if (/^[“”„‘’].*[“”‘’"']$/.test(text))
    return 'is in typographic quotes, which k3s would take as part of the value: write plain ones, or none';
  const isTemplate = TEMPLATE.test(text);
  const parts = isTemplate ? [text] : text.split(',').flatMap((part) => part.trim() || []);
  if (flag === 'node-label') return parts.map(labelProblem).find(Boolean);
  if (flag === 'kubelet-arg' && /^-*hostname-override\b/.test(text)) return RENAMES_NODE;
  if (flag.endsWith('-arg') && /^-*[\w-]+:?\s/.test(text))
    return 'write a flag and its value with "=" between them, such as "max-pods=250"';
  if (isTemplate) return undefined;
  if (flag === 'node-taint' && !parts.every((part) => TAINT.test(part)))
    return 'expected a taint such as "key=value:NoSchedule", with NoSchedule, PreferNoSchedule or NoExecute';
  if (/^(disable|tls-san|node-(external-)?ip)$/.test(flag) && parts.some((part) => /\s/.test(part)))
    return 'write several values as a list, such as [a, b]';
  if (flag === 'write-kubeconfig-mode' && !/^[0-7]{3,4}$/.test(text)) return 'expected a mode such as "0644"';
  return undefined;
}

/** k3s turns each value into text, and parses that as the flag's type. */
function valueProblem(flag: string, value: unknown): string | undefined {
  if (typeof value === 'object') {
    const example = flag === 'node-taint' ? 'key=value:NoSchedule' : 'key=value';
    return `k3s takes no ${isRecord(value) ? 'map' : 'such value'} here: write a list of texts, such as ["${example}"]`;
  }
  const text = typeof value === 'string' ? value : JSON.stringify(value);
  const type = typeOf(flag);
  if (type === 'boolean')
    return TEMPLATE.test(text) || /^([01tfTF]|[Tt]rue|TRUE|[Ff]alse|FALSE)$/.test(text)
      ? undefined
      : 'expected true or false';
  if (type === 'integer')
    return TEMPLATE.test(text) || /^\d+$/.test(text) ? undefined : 'expected a whole number';
  if (typeof value === 'string') return textProblem(flag, value);
  if (flag === 'write-kubeconfig-mode' && typeof value === 'number') {
    // YAML reads 0644 as 420, which k3s would take for the mode 0420. No mode with a leading 0 gives 600 or more.
    if (/^[67][0-7]{2}$/.test(text)) return undefined;
    return `put the mode in quotes, such as "0644": without them YAML reads it as the number ${text}`;
  }
  return type && `put it in quotes: without them YAML reads it as the ${typeof value} ${text}`;
}

const OWN_FLAGS = new Map([
  ['token', 'pxelet writes this key itself'],
  ['node-name', "is the machine's name"],
]);

/** Switches with which the machine never becomes the Node that pxelet waits for. */
const REFUSED_SWITCHES = new Map([
  ['with-node-id', RENAMES_NODE],
  ['disable-agent', 'the machine would never become a Node: remove it, and use node-taint to keep pods away'],
  ['cluster-reset', 'k3s would reset the cluster and exit at every start: remove it, and run that by hand'],
]);

/** What k3s would exit on, skip or misread. A template is judged as far as it can be before it is rendered. */
export function k3sConfigProblems(config: Record<string, unknown>): Problem[] {
  return Object.entries(config).flatMap(([key, value]): Problem[] => {
    const flag = flagOf(key);
    const isOn = /^"?(1|t|true)"?$/i.test(JSON.stringify(value));
    const ofKey = isKnownK3sKey(key)
      ? (OWN_FLAGS.get(flag) ?? (isOn ? REFUSED_SWITCHES.get(flag) : undefined))
      : spellingProblem(key);
    if (ofKey) return [{ path: [key], message: ofKey }];
    const items: unknown[] = Array.isArray(value) ? value : value == null ? [] : [value];
    return items.flatMap((item, index) => {
      const message = valueProblem(flag, item);
      return message ? { path: Array.isArray(value) ? [key, index] : [key], message } : [];
    });
  });
}

/** `machines[].k3s`. */
export const k3sConfig = z.record(z.string(), z.unknown()).superRefine((config, context) => {
  for (const { path, message } of k3sConfigProblems(config))
    context.addIssue({ code: 'custom', path: [...path], message });
});

/** `k3s.config`, which every machine gets. */
export const sharedK3sConfig = k3sConfig.superRefine((config, context) => {
  for (const key of Object.keys(config).filter((one) => flagOf(one) === 'cluster-init'))
    context.addIssue({ code: 'custom', path: [key], message: 'belongs in the k3s of one machine' });
});
