/** The node service's files in an installed system. Its programs and scripts come as one archive: see installer/node.sh. */
import { KEPT_PATHS } from '../../api/image.ts';
import type { Mac } from '../../lib/mac.ts';
import { isKept } from '../plan/layout.ts';
import { enabled, file, type NodeFile, UNITS } from '../plan/render/k3s.ts';
import type { PartitionsReport } from './report.ts';
import { generationsIn, RESTARTING_ARGUMENTS } from './slots.ts';

export const NODE_FOLDER = '/usr/local/lib/pxelet/node';
/** Under SELinux, only a program in a `bin` folder may connect. */
const PROGRAM = '/usr/local/bin/pxelet-node';

export interface NodeService {
  /** The agent's address and port, and the SHA-256 of its key. */
  host: string;
  key: string;
  /** What the node is known by, and proves that with. */
  mac: Mac;
  token: string;
  /** Under the layout AB. `kept` has the folders beside the usual ones. */
  slot?: { label: string; kept: string[] };
}

const LAUNCHER = `#!/bin/sh
busybox=${NODE_FOLDER}/usr/bin/busybox
exec $busybox unshare -m --propagation slave $busybox sh ${NODE_FOLDER}/installer/node-enter.sh "$@"
`;

/** It starts early and in emergency mode too, since it is what ends a trial. */
const SERVICE_UNIT = `[Unit]
Description=pxelet's node service
DefaultDependencies=no
IgnoreOnIsolate=yes
RequiresMountsFor=${NODE_FOLDER}
Conflicts=shutdown.target
Before=shutdown.target
StartLimitIntervalSec=0

[Service]
ExecStart=${PROGRAM} serve
IgnoreSIGPIPE=no
Restart=always
RestartSec=10
`;

/** It starts before all that uses the kept paths, and so stops after them. */
const DATA_UNIT = `[Unit]
Description=pxelet's data partition
DefaultDependencies=no
After=local-fs.target systemd-remount-fs.service
Before=sysinit.target systemd-journal-flush.service systemd-tmpfiles-setup.service cloud-init-local.service shutdown.target
Conflicts=shutdown.target
OnFailure=emergency.target
OnFailureJobMode=replace-irreversibly

[Service]
Type=oneshot
RemainAfterExit=yes
IgnoreSIGPIPE=no
ExecStart=${PROGRAM} mount
ExecStop=${PROGRAM} unmount
TimeoutStopSec=25min
`;

const K3S_WAITS = `# In a trial, k3s starts only once the node has reached the agent.
[Service]
ExecStartPre=/bin/sh -c 'while [ -e /run/pxelet-node/hold ]; do sleep 1; done'
TimeoutStartSec=0
`;

const lines = (list: string[]): string => list.map((line) => `${line}\n`).join('');

/** `written` are the system's other files. */
export function nodeServiceFiles(
  { host, key, mac, token, slot }: NodeService,
  written: NodeFile[],
  { partitions }: PartitionsReport,
): NodeFile[] {
  const settings = { agent: host, key, token, mac: mac.replaceAll(':', ''), layout: slot ? 'AB' : 'Plain' };
  const always = [
    file(
      `${NODE_FOLDER}/etc/node.conf`,
      lines(Object.entries(settings).map((pair) => pair.join('='))),
      '0600',
    ),
    file(PROGRAM, LAUNCHER, '0755'),
    file(`${UNITS}/pxelet-node.service`, SERVICE_UNIT),
    enabled('pxelet-node.service', 'sysinit.target.wants'),
    enabled('pxelet-node.service', 'emergency.target.wants'),
  ];
  if (!slot) return always;
  const delivered = written.map(({ path }) => path).filter((path) => isKept(path, slot.kept));
  return [
    ...always,
    file(`${NODE_FOLDER}/etc/system`, lines([slot.label]), '0600'),
    file(`${NODE_FOLDER}/etc/kept`, lines([...KEPT_PATHS, ...slot.kept])),
    file(`${NODE_FOLDER}/etc/delivered`, lines(delivered)),
    file(`${NODE_FOLDER}/etc/sbat`, lines(generationsIn(partitions.flatMap(({ sbat }) => sbat)))),
    file(`${UNITS}/pxelet-data.service`, DATA_UNIT),
    enabled('pxelet-data.service', 'sysinit.target.requires'),
    ...['k3s', 'k3s-agent'].map((unit) => file(`${UNITS}/${unit}.service.d/pxelet.conf`, K3S_WAITS)),
    // For when the system writes its GRUB's config anew.
    file(
      '/etc/default/grub.d/99-pxelet.cfg',
      `GRUB_CMDLINE_LINUX="$GRUB_CMDLINE_LINUX ${RESTARTING_ARGUMENTS}"\n`,
    ),
    file('/etc/systemd/system.conf.d/pxelet.conf', '[Manager]\nRuntimeWatchdogSec=120\n'),
  ];
}
