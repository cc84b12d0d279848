/** What makes a system with systemd a k3s node, with no uplink: k3s's files, and a script that writes them. */
import { createHash } from 'node:crypto';
import { dirname, resolve } from 'node:path/posix';
import { stringify } from 'yaml';
import { isServerOnly } from '../../../api/k3s-config.ts';
import { SERVER_TOKEN_SECRET } from '../../../api/names.ts';
import type { Machine } from '../../../api/pxe.ts';
import type { Problem } from '../../../lib/input/problems.ts';
import { isRecord } from '../../../lib/json.ts';
import { K3S_BINARY_FIELD, k3sImageField, type Plan, PlanError } from '../../../api/plan.ts';
import type { JoinFacts, MachineFacts } from './facts.ts';
import { networkOf } from './network.ts';
import { type Render, renderK3sServer } from './template.ts';

/** Served under `m/NAME/TOKEN/k3s/`, beside the assets, which go by their fields' names. */
export const K3S_INSTALL_SCRIPT = 'install.sh';

const BINARY = '/usr/local/bin/k3s';
export const UNITS = '/etc/systemd/system';
const UNIT = { agent: 'k3s-agent.service', server: 'k3s.service' };

/** A file of the node: a text, one of `Plan.assets`, or a symbolic link. */
export type NodeFile = { path: string } & (
  { mode: string; text: string } | { mode: string; field: string } | { link: string }
);

export const file = (path: string, text: string, mode = '0644'): NodeFile => ({ path, mode, text });

export const enabled = (unit: string, by: string): NodeFile => ({
  path: `${UNITS}/${by}/${unit}`,
  link: `../${unit}`,
});

/** The settings are those of the unit that k3s's own install script writes. */
const unitText = (role: keyof typeof UNIT): string => `[Unit]
Description=k3s ${role}
Wants=network-online.target
After=network-online.target

[Service]
Type=notify
ExecStartPre=-/sbin/modprobe br_netfilter
ExecStartPre=-/sbin/modprobe overlay
ExecStart=${BINARY} ${role}
KillMode=process
Delegate=yes
LimitNOFILE=1048576
LimitNPROC=infinity
LimitCORE=infinity
TasksMax=infinity
TimeoutStartSec=0
Restart=always
RestartSec=5s

[Install]
WantedBy=multi-user.target
`;

/**
 * k3s refuses a known name from a machine with another node password, and a machine that runs from memory would
 * make a new one at each boot. The CA's hash is left out, since the token gains it when the cluster is first seen.
 */
function nodePassword(joinToken: string): string {
  return createHash('sha256').update(joinToken.replace(/^.*::/, '')).digest('hex');
}

function rendered(value: unknown, path: Problem['path'], render: Render): unknown {
  if (typeof value === 'string') return render(path, value);
  if (Array.isArray(value)) return value.map((item, index) => rendered(item, [...path, index], render));
  if (!isRecord(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([key, item]) => [key, rendered(item, [...path, key], render)]),
  );
}

/** Whether the machine's entry says that it is the first server. */
export function wantsToFound(plan: Plan, machine: Machine): boolean {
  if (machine.role !== 'server' || machine.k3s?.server !== undefined) return false;
  const server = renderK3sServer(plan, { ...plan.spec.vars, ...machine.vars }) ?? '';
  return machine.k3s?.['cluster-init'] === true || new URL(server).hostname === machine.address;
}

/** `k3s.server`, or the same at another server's address if it names one that is down. */
export function joinUrl(plan: Plan, machine: Machine, join: JoinFacts | undefined, given?: string): string {
  const server = given ?? renderK3sServer(plan, { ...plan.spec.vars, ...machine.vars }) ?? '';
  const url = join?.live && !join.founds && URL.parse(server);
  if (!url || !join.live) return server;
  // The name of a first server may stand for that server itself.
  const isDown = [...join.down, machine.address].includes(url.hostname) || wantsToFound(plan, machine);
  const isChosen = !given && !plan.spec.k3s?.server;
  return isDown || isChosen ? server.replace(url.hostname, join.live) : server;
}

function configOf(plan: Plan, machine: Machine, { joinToken, join }: MachineFacts, render: Render): object {
  const { spec, secrets } = plan;
  const { config = {}, serverTokenSecret = SERVER_TOKEN_SECRET } = spec.k3s ?? {};
  const isServer = machine.role === 'server';
  // k3s's agent exits on a key that it does not know, and a server's keys may hold its Secrets.
  const shared = Object.entries(config).filter(([key]) => isServer || !isServerOnly(key));
  const address = networkOf(plan, machine).fixed?.address;
  const further = Object.assign(
    // k3s would take the address of whichever NIC has the default route at that moment.
    address ? { 'node-ip': address } : {},
    rendered(Object.fromEntries(shared), ['spec', 'k3s', 'config'], render),
    rendered(machine.k3s, ['spec', 'machines', spec.machines.indexOf(machine), 'k3s'], render),
  ) as Record<string, unknown>;
  const { server: given, 'cluster-init': init, ...rest } = further;
  const server = joinUrl(plan, machine, join, typeof given === 'string' ? given : undefined);
  if (!isServer) return { server, token: joinToken, 'node-name': machine.name, ...rest };

  const token = secrets[serverTokenSecret]?.token?.trim();
  const message = `the Secret ${serverTokenSecret} has no key "token"`;
  if (!token) throw new PlanError({ path: ['spec', 'k3s', 'serverTokenSecret'], message });
  if (!(join?.founds ?? wantsToFound(plan, machine)))
    return { server, token, 'node-name': machine.name, ...rest };
  // Other servers can only join a cluster on etcd.
  const mayHaveCompany =
    !spec.k3s?.server ||
    (spec.autoAdopt?.servers ?? 0) > 1 ||
    spec.machines.some((other) => other.role === 'server' && other.name !== machine.name);
  const onEtcd = init ?? join?.onEtcd ?? (mayHaveCompany && !rest['datastore-endpoint']);
  return { token, 'node-name': machine.name, ...(onEtcd === true && { 'cluster-init': true }), ...rest };
}

/** Nothing unless the PXE has `k3s.binary`. */
export function k3sFiles(plan: Plan, machine: Machine, facts: MachineFacts, render: Render): NodeFile[] {
  const { k3s, policy } = plan.spec;
  if (!k3s?.binary) return [];
  const { role = 'agent' } = machine;
  const config = configOf(plan, machine, facts, render);
  const { 'data-dir': given } = config as Record<string, unknown>;
  const dataDir = typeof given === 'string' && given ? resolve('/', given) : '/var/lib/rancher/k3s';
  const images = (k3s.images ?? []).map((_, index) => {
    const field = k3sImageField(index);
    // k3s tells an archive's format by the end of its name.
    const path = `${dataDir}/agent/images/${index}-${plan.assets[field]?.name}`;
    return { path, mode: '0644', field };
  });
  const password = file('/etc/rancher/node/password', `${nodePassword(facts.joinToken)}\n`, '0600');
  return [
    { path: BINARY, mode: '0755', field: K3S_BINARY_FIELD },
    ...images,
    // k3s reads YAML 1.1, in which a machine named `no` needs quotes.
    file('/etc/rancher/k3s/config.yaml', stringify(config, { version: '1.1', lineWidth: 0 }), '0600'),
    ...(policy === 'Always' ? [password] : []),
    file(`${UNITS}/${UNIT[role]}`, unitText(role)),
    enabled(UNIT[role], 'multi-user.target.wants'),
  ];
}

const shellWord = (text: string): string => `'${text.replaceAll("'", `'\\''`)}'`;

/** `folderUrl` is where the script itself is served. It needs only a POSIX shell and wget, busybox's too. */
export function k3sInstallScript(files: NodeFile[], folderUrl: string): string {
  const commands = files.flatMap((file) => {
    const target = (path: string): string =>
      file.path === BINARY ? `"$root$bin"${path.slice(dirname(BINARY).length)}` : `"$root"${shellWord(path)}`;
    const [folder, path] = [target(dirname(file.path)), target(file.path)];
    if ('link' in file) return [`mkdir -p ${folder}`, `ln -sf ${shellWord(file.link)} ${path}`];
    const write =
      'text' in file
        ? `printf %s ${shellWord(file.text)} >${path}`
        : `wget -qO ${path} ${shellWord(folderUrl + encodeURIComponent(file.field))}`;
    return [`mkdir -p ${folder}`, `(umask 077 && ${write})`, `chmod ${file.mode} ${path}`];
  });
  return [
    '#!/bin/sh',
    '# sh install.sh ROOT [BIN]: adds k3s to the system at ROOT, with its binary in the folder BIN.',
    'set -eu',
    `root=\${1:?give the root of the system, such as /target} bin=\${2:-${dirname(BINARY)}}`,
    ...commands,
    ...files
      .filter(({ path }) => dirname(path) === UNITS)
      .map(({ path }) => `sed -i "s,=${dirname(BINARY)}/,=$bin/," "$root"${path}`),
    '',
  ].join('\n');
}
