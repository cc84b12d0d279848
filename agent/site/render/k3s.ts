/** What makes a system with systemd a k3s node, with no uplink: k3s's files, and a script that writes them. */
import { createHash } from 'node:crypto';
import { dirname } from 'node:path/posix';
import { stringify } from 'yaml';
import type { Machine } from '../../api/pxe.ts';
import { K3S_BINARY_FIELD, k3sImageField, type Plan } from './plan.ts';

/** Served under `m/NAME/TOKEN/k3s/`, beside the assets, which go by their fields' names. */
export const K3S_INSTALL_SCRIPT = 'install.sh';

const BINARY = '/usr/local/bin/k3s';
const UNITS = '/etc/systemd/system';
const UNIT = 'k3s-agent.service';

/** A file of the node: a text, one of `Plan.assets`, or a symbolic link. */
export type NodeFile = { path: string } & (
  { mode: string; text: string } | { mode: string; field: string } | { link: string }
);

/** The settings are those of the unit that k3s's own install script writes. */
const UNIT_TEXT = `[Unit]
Description=k3s agent
Wants=network-online.target
After=network-online.target

[Service]
Type=notify
ExecStartPre=-/sbin/modprobe br_netfilter
ExecStartPre=-/sbin/modprobe overlay
ExecStart=${BINARY} agent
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

/** Nothing unless the PXE has `k3s.binary`. */
export function k3sFiles(plan: Plan, machine: Machine, joinToken: string): NodeFile[] {
  const { k3s, policy } = plan.spec;
  if (!k3s?.binary) return [];
  const config = { server: k3s.server, token: joinToken, 'node-name': machine.name };
  const images = (k3s.images ?? []).map((_, index) => {
    const field = k3sImageField(index);
    // k3s tells an archive's format by the end of its name.
    const path = `/var/lib/rancher/k3s/agent/images/${index}-${plan.assets[field]?.name}`;
    return { path, mode: '0644', field };
  });
  const password = { path: '/etc/rancher/node/password', mode: '0600', text: `${nodePassword(joinToken)}\n` };
  return [
    { path: BINARY, mode: '0755', field: K3S_BINARY_FIELD },
    ...images,
    // k3s reads YAML 1.1, in which a machine named `no` needs quotes.
    {
      path: '/etc/rancher/k3s/config.yaml',
      mode: '0600',
      text: stringify(config, { version: '1.1', lineWidth: 0 }),
    },
    ...(policy === 'Always' ? [password] : []),
    { path: `${UNITS}/${UNIT}`, mode: '0644', text: UNIT_TEXT },
    { path: `${UNITS}/multi-user.target.wants/${UNIT}`, link: `../${UNIT}` },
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
    '# sh install.sh ROOT [BIN]: adds the k3s agent to the system at ROOT, with its binary in the folder BIN.',
    'set -eu',
    `root=\${1:?give the root of the system, such as /target} bin=\${2:-${dirname(BINARY)}}`,
    ...commands,
    `sed -i "s,=${dirname(BINARY)}/,=$bin/," "$root"${UNITS}/${UNIT}`,
    '',
  ].join('\n');
}
