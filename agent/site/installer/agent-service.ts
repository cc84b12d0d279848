/** What makes a server run pxelet. The programs come as one archive: see agent/assets/agent-package.ts. */
import { stringify } from 'yaml';
import type { Serving } from '../plan/networks.ts';
import { enabled, file, type NodeFile, UNITS } from '../plan/render/k3s.ts';
import type { Subject } from '../plan/render/machine.ts';
import { NODE_FOLDER } from './node-service.ts';

/** Where the archive unpacks. */
export const AGENT_FOLDER = '/usr/lib';
const HOME = `${AGENT_FOLDER}/pxelet`;
const CONFIG = '/etc/pxelet/config.yaml';
const KUBECONFIG = '/etc/pxelet/kubeconfig';
/** Last in the agent's PATH, for the programs that an image may lack. */
const TOOLS = `${HOME}/tools`;

/** The image may have another user of that number. systemd hands the state folder over at each start. */
const USER_UNIT = `[Unit]
Description=pxelet's system user
Before=pxelet.service pxelet-cluster.service

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=systemd-sysusers --inline "u pxelet - pxelet /var/lib/pxelet"
`;

/** The agent never gets the admin's kubeconfig, and does not wait for k3s. */
const CLUSTER_UNIT = `[Unit]
Description=pxelet's credential and rights in k3s
Requires=pxelet-user.service
After=k3s.service
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/bin/pxelet setup --no-start --kubeconfig /etc/rancher/k3s/k3s.yaml
RemainAfterExit=yes
Restart=on-failure
RestartSec=20
`;

const DROP_IN = `[Unit]
Requires=pxelet-user.service
Wants=pxelet-cluster.service

[Service]
Environment=PATH=/usr/local/bin:/usr/bin:/bin:${TOOLS}
`;

/** Runs the node service's program of the same name, with its own libraries. */
const TOOL = `#!/bin/sh
lib=${NODE_FOLDER}/usr/lib
exec $lib/ld-linux* --library-path "$(echo $lib/*-linux-gnu)" "${NODE_FOLDER}/usr/bin/\${0##*/}" "$@"
`;

function configOf({ plan }: Subject, { network, subnet, httpPort, failoverPort }: Serving): object {
  const { dhcp, range, router, dns, ntp, leaseTimeMs } = network;
  const served = {
    // The image names its interfaces itself, and someone may move the cable.
    interface: `${subnet.address}/${subnet.prefix}`,
    ...{ dhcp, router, dns, ntp },
    range: range && `${range.first}-${range.last}`,
    leaseTime: `${Math.ceil(leaseTimeMs / 1000)}s`,
    unknown: plan.spec.autoAdopt && dhcp !== 'none' ? 'inspect' : network.unknown,
  };
  return {
    networks: [served],
    http: { port: httpPort },
    cluster: { kubeconfig: KUBECONFIG, namespace: plan.namespace, failover: true, failoverPort },
  };
}

export function agentServiceFiles(subject: Subject, serving: Serving): NodeFile[] {
  const header = '# Made by pxelet from spec.agent. The next upgrade replaces it.\n';
  return [
    file(CONFIG, header + stringify(configOf(subject, serving), { version: '1.1' })),
    { path: '/usr/bin/pxelet', link: `${HOME}/bin/pxelet` },
    ...['xz', 'zstd'].map((name) => file(`${TOOLS}/${name}`, TOOL, '0755')),
    { path: `${UNITS}/pxelet.service`, link: `${HOME}/systemd/pxelet.service` },
    file(`${UNITS}/pxelet.service.d/server.conf`, DROP_IN),
    file(`${UNITS}/pxelet-user.service`, USER_UNIT),
    file(`${UNITS}/pxelet-cluster.service`, CLUSTER_UNIT),
    enabled('pxelet.service', 'multi-user.target.wants'),
    // A trial is not committed unless the agent runs.
    file(`${NODE_FOLDER}/etc/needs-agent`, ''),
  ];
}
