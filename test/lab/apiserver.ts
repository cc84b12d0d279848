/** A real etcd and kube-apiserver, and the faults that a test can give them. */
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { K3S_NODE_GROUP } from '../../agent/site/plan/render/join-token.ts';
import { AUDIT_POLICY, isWrite, readAuditLog } from './audit.ts';
import { tempDir } from './cleanup.ts';
import { eventually } from './eventually.ts';
import { issue, type KeyPair } from './pki.ts';
import { freePort, type Host, local, type Process } from './process.ts';
import { tool } from './tools.ts';

export interface ApiServerOptions {
  /** Where it runs, and kubectl with it. Default: this machine's loopback. */
  host?: Host;
  /** The address in its kubeconfigs, to reach it from another namespace. */
  address?: string;
  /** Default: a free one. */
  port?: number;
  /** Needed to delete a namespace, to collect garbage and to sign a CSR. */
  controllerManager?: boolean;
  /** Lets the kubelets of nodes.ts join, and follows their health and the disruption budgets. */
  nodes?: boolean;
  flags?: string[];
}

export type ApiServer = Awaited<ReturnType<typeof startApiServer>>;

export const flagsOf = (values: Record<string, string | number | boolean>) =>
  Object.entries(values).map(([name, value]) => `--${name}=${value}`);

/** In k3s the supervisor gives a joining agent its certificates. Here the kubelet asks for its own. */
const NODE_BINDINGS = {
  apiVersion: 'v1',
  kind: 'List',
  items: ['system:node-bootstrapper', 'system:certificates.k8s.io:certificatesigningrequests:nodeclient'].map(
    (name) => ({
      apiVersion: 'rbac.authorization.k8s.io/v1',
      kind: 'ClusterRoleBinding',
      metadata: { name: `lab:${name}` },
      roleRef: { apiGroup: 'rbac.authorization.k8s.io', kind: 'ClusterRole', name },
      subjects: [{ kind: 'Group', name: K3S_NODE_GROUP }],
    }),
  ),
};

/** Less frequent garbage collection saves a Go program much CPU time. */
export const THRIFTY_GO = { env: { GOGC: '300' } };

const base64Of = (file: string) => readFileSync(file, 'base64');

export function kubeconfigsOf(url: string, ca: KeyPair) {
  const dir = tempDir('kubeconfigs');
  let serial = 0;

  function writeKubeconfig(user: object): string {
    const file = join(dir, `${serial++}.kubeconfig`);
    const config = {
      apiVersion: 'v1',
      kind: 'Config',
      clusters: [{ name: 'lab', cluster: { server: url, 'certificate-authority-data': base64Of(ca.cert) } }],
      users: [{ name: 'lab', user }],
      contexts: [{ name: 'lab', context: { cluster: 'lab', user: 'lab' } }],
      'current-context': 'lab',
    };
    writeFileSync(file, JSON.stringify(config), { mode: 0o600 });
    return file;
  }

  /** With the group `system:masters` the user may do anything; otherwise what RBAC grants. */
  async function kubeconfigFor(user: string, groups: string[] = []): Promise<string> {
    const subject = groups.map((group) => `/O=${group}`).join('') + `/CN=${user}`;
    const { cert, key } = await issue(dir, `user-${serial++}`, subject, ca, 'extendedKeyUsage=clientAuth');
    return writeKubeconfig({ 'client-certificate-data': base64Of(cert), 'client-key-data': base64Of(key) });
  }

  return { writeKubeconfig, kubeconfigFor };
}

export async function startApiServer(options: ApiServerOptions = {}) {
  const { host = local, address = '127.0.0.1' } = options;
  const dir = tempDir('kube');
  const [data, auditLog, auditPolicy] = ['etcd', 'audit.log', 'audit.json'].map((name) => join(dir, name));
  const port = options.port ?? (await freePort());
  const url = `https://${address}:${port}`;
  const ca = await issue(dir, 'ca', '/CN=lab-ca');
  const tls = await issue(
    dir,
    'tls',
    '/CN=apiserver',
    ca,
    `subjectAltName=DNS:hub.test,IP:127.0.0.1,IP:${address}`,
  );
  writeFileSync(auditPolicy, JSON.stringify(AUDIT_POLICY));
  let serial = 0;
  let processes: Process[] = [];
  let etcd = '';

  const { writeKubeconfig, kubeconfigFor } = kubeconfigsOf(url, ca);
  const kubeconfig = await kubeconfigFor('admin', ['system:masters']);
  // A later --kubeconfig in `args` wins.
  const command = (args: string[]) => [
    tool('kubectl'),
    ...flagsOf({ kubeconfig, 'cache-dir': dir }),
    ...args,
  ];
  const kubectl = (args: string[], stdin?: string) => host.run(command(args), { ...THRIFTY_GO, stdin });

  /** Starts it, on the same port as before, and waits until it is ready. */
  async function start(patienceMs = 180_000): Promise<void> {
    etcd = `http://127.0.0.1:${await freePort()}`;
    const store = host.start(etcdCommand(data, etcd, `http://127.0.0.1:${await freePort()}`));
    const server = host.start(
      [
        ...apiServerCommand(ca, tls),
        ...flagsOf({ 'etcd-servers': etcd, 'bind-address': address, 'secure-port': port }),
        ...flagsOf({ 'audit-policy-file': auditPolicy, 'audit-log-path': auditLog }),
        // Both flags add to what is set already.
        ...flagsOf(
          options.nodes
            ? { 'authorization-mode': 'Node', 'enable-admission-plugins': 'NodeRestriction' }
            : {},
        ),
        ...(options.flags ?? []),
      ],
      THRIFTY_GO,
    );
    processes = [store, server];
    const probe = ['curl', '-fsS', '--noproxy', '*', '-m', '5', '--cacert', ca.cert, `${url}/readyz`];
    await eventually(async () => !store.running() || !server.running() || host.run(probe), patienceMs);
    const dead = processes.find((process) => !process.running());
    if (dead) throw new Error(`the API server did not start:\n${dead.output().slice(-3000)}`);
    if (options.nodes) await kubectl(['apply', '-f', '-'], JSON.stringify(NODE_BINDINGS));
    else if (!options.controllerManager) return;
    const credentials = await kubeconfigFor('controller-manager', ['system:masters']);
    processes.push(host.start(controllerManagerCommand(credentials, ca, tls, options.nodes)));
  }

  async function kill(): Promise<void> {
    await Promise.all(processes.map((process) => process.stop('SIGKILL')));
  }

  /** Brings it back with the data of a snapshot or, without one, empty. */
  async function restore(snapshot?: string): Promise<void> {
    await kill();
    rmSync(data, { recursive: true });
    if (snapshot) cpSync(snapshot, data, { recursive: true });
    await start();
  }

  const signalAll = (signal: NodeJS.Signals) => processes.forEach((process) => process.signal(signal));
  const requests = (user: string) => readAuditLog(auditLog).filter((request) => request.user === user);

  await start();
  return {
    url,
    port,
    caFile: ca.cert,
    /** It changes with each start. */
    etcdUrl: () => etcd,
    /** The path of a kubeconfig for the user `admin`. */
    kubeconfig,
    kubeconfigFor,
    kubeconfigForToken: (token: string) => writeKubeconfig({ token }),
    async kubeconfigForServiceAccount(namespace: string, name: string): Promise<string> {
      return writeKubeconfig({ token: (await kubectl(['create', 'token', '-n', namespace, name])).trim() });
    },
    /** Gives standard output, or throws with standard error. */
    kubectl,
    /** For a command that keeps running, such as `get --watch`. */
    startKubectl: (args: string[]) => host.start(command(args)),
    /** `kubectl get ARGS -o json`, parsed. */
    get: async (...args: string[]) => JSON.parse(await kubectl(['get', ...args, '-o', 'json'])),
    start,
    kill,
    /** A hung server: connections stay open and nothing answers. */
    pause: () => signalAll('SIGSTOP'),
    resume: () => signalAll('SIGCONT'),
    wipe: () => restore(),
    /** Copies etcd's data as a power cut would leave it, without a restart. */
    snapshot(): string {
      const copy = join(dir, `snapshot-${serial++}`);
      signalAll('SIGSTOP');
      cpSync(data, copy, { recursive: true });
      signalAll('SIGCONT');
      return copy;
    },
    restore,
    /** All that a user has asked so far, from the audit log. */
    requests,
    writes: (user: string) => requests(user).filter(isWrite),
  };
}

function etcdCommand(data: string, clientUrl: string, peerUrl: string): string[] {
  const flags = flagsOf({
    'data-dir': data,
    'listen-client-urls': clientUrl,
    'advertise-client-urls': clientUrl,
    'listen-peer-urls': peerUrl,
    // Even a single member waits for one election timeout at its start.
    'heartbeat-interval': 20,
    'election-timeout': 100,
  });
  return [tool('etcd'), ...flags];
}

export function apiServerCommand(ca: KeyPair, tls: KeyPair): string[] {
  const flags = flagsOf({
    'advertise-address': '127.0.0.1',
    'endpoint-reconciler-type': 'none',
    'tls-cert-file': tls.cert,
    'tls-private-key-file': tls.key,
    'client-ca-file': ca.cert,
    'authorization-mode': 'RBAC',
    'enable-bootstrap-token-auth': true,
    'service-cluster-ip-range': '10.43.0.0/16',
    'service-account-issuer': 'https://kubernetes.default.svc',
    'service-account-key-file': tls.cert,
    'service-account-signing-key-file': tls.key,
    // Debian 12's etcd 3.4 cannot report a watch's progress.
    'feature-gates': 'WatchList=false',
  });
  return [tool('kube-apiserver'), ...flags];
}

function controllerManagerCommand(kubeconfig: string, ca: KeyPair, tls: KeyPair, nodes = false): string[] {
  const flags = flagsOf({
    kubeconfig,
    controllers:
      'namespace,garbagecollector,csrsigning,csrapproving,serviceaccount,serviceaccount-token,' +
      'root-ca-cert-publisher,clusterrole-aggregation,tokencleaner' +
      (nodes ? ',nodelifecycle,disruption,podgc' : ''),
    'leader-elect': false,
    'secure-port': 0,
    'root-ca-file': ca.cert,
    'cluster-signing-cert-file': ca.cert,
    'cluster-signing-key-file': ca.key,
    'service-account-private-key-file': tls.key,
  });
  return [tool('kube-controller-manager'), ...flags];
}
