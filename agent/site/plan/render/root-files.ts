/** What the installer writes into an image's root file system. */
import { randomUUID } from 'node:crypto';
import { LIMITS } from '../../../api/limits.ts';
import { file, k3sFiles, type NodeFile } from './k3s.ts';
import { cloudInitNetwork, NETWORK_TRAITS, networkFiles, type Nics, timeFiles } from './network-files.ts';
import { rendererOf, type Subject } from './machine.ts';
import { asUserData } from './user-data.ts';
import { PlanError } from '../../../api/plan.ts';

const SEED = '/var/lib/cloud/seed/nocloud';
const SELINUX = '/etc/selinux/config';
const DBUS_MACHINE_ID = '/var/lib/dbus/machine-id';
export const HOSTS = '/etc/hosts';
export const SYSTEMD = ['/usr/lib/systemd/systemd', '/lib/systemd/systemd'];

/** The patterns that `rootFiles` needs to know whether the image has. */
export const ROOT_TRAITS = [SELINUX, DBUS_MACHINE_ID, HOSTS, ...SYSTEMD, ...NETWORK_TRAITS];

/** What the installer has found in the written image, and in its box. */
export interface Found extends Nics {
  has: string[];
  hosts?: string;
  /** The system takes over from a running one, whose host keys it keeps. */
  isUpgrade?: boolean;
}

/** What the PXE asks for inside the image. Throws a `PlanError` if a template fails. */
export function requestedFiles(subject: Subject, instance: string = randomUUID()): NodeFile[] {
  const { plan, machine, facts } = subject;
  const { files = {}, sshKeys = [], cloudInit } = plan.spec.image ?? {};
  const render = rendererOf(subject);
  const all = [
    ...k3sFiles(plan, machine, facts, render),
    ...(sshKeys.length ? [file('/root/.ssh/authorized_keys', `${sshKeys.join('\n')}\n`, '0600')] : []),
    ...(cloudInit === undefined
      ? []
      : [
          file(`${SEED}/user-data`, asUserData(render(['spec', 'image', 'cloudInit'], cloudInit)), '0600'),
          file(
            `${SEED}/meta-data`,
            JSON.stringify({ 'instance-id': instance, 'local-hostname': machine.name }),
          ),
        ]),
    ...Object.entries(files).map(([path, { content = '', link, mode }]) =>
      link ? { path, link } : file(path, render(['spec', 'image', 'files', path], content), mode),
    ),
  ];
  const bytes = all.reduce((sum, one) => sum + ('text' in one ? Buffer.byteLength(one.text) : 0), 0);
  if (bytes <= LIMITS.renderedBytes) return all;
  const message = `the files render to more than the limit of ${LIMITS.renderedBytes} bytes`;
  throw new PlanError({ path: ['spec', 'image', 'files'], message });
}

/** Debian's address for a machine's own name. The name that the image was built under goes. */
function withHostName(hosts: string, name: string): string {
  const others = hosts.replace(/^127\.0\.1\.1\s.*\n?/gm, '').trimEnd();
  return `${others}\n127.0.1.1\t${[...new Set([name, name.split('.')[0]])].join(' ')}\n`.trimStart();
}

/** Everything, in the order of writing: the PXE's own files come last, and so win. */
export function rootFiles(subject: Subject, found: Found): NodeFile[] {
  const { plan, machine } = subject;
  const { has } = found;
  const instance = randomUUID();
  const requested = requestedFiles(subject, instance);
  // One that the installer could not read is left as it is.
  const hosts = found.hosts ?? (has.includes(HOSTS) ? undefined : '127.0.0.1\tlocalhost\n::1\tlocalhost\n');
  const hasSystemd = SYSTEMD.some((path) => has.includes(path));
  return [
    file('/etc/hostname', `${machine.name}\n`),
    ...(hosts === undefined ? [] : [file(HOSTS, withHostName(hosts, machine.name))]),
    file('/etc/machine-id', `${randomUUID().replaceAll('-', '')}\n`, '0444'),
    ...(has.includes(DBUS_MACHINE_ID) ? [{ path: DBUS_MACHINE_ID, link: '/etc/machine-id' }] : []),
    // The installer gives its files no SELinux labels.
    ...(has.includes(SELINUX) ? [file('/.autorelabel', '')] : []),
    // After a power cut with a flat battery, systemd moves the clock up to this file's time.
    ...(hasSystemd ? [file('/usr/lib/clock-epoch', '')] : []),
    ...(plan.spec.image?.cloudInit === undefined
      ? []
      : [
          file(`${SEED}/network-config`, cloudInitNetwork(subject, found), '0600'),
          // These modules count as done: one would format a disk again, and the other would end the trial.
          ...(found.isUpgrade ? ['disk_setup', 'power_state_change'] : []).map((module) =>
            file(`/var/lib/cloud/instances/${instance}/sem/config_${module}`, ''),
          ),
          // cloud-init looks for a seed before a separate /var is mounted, and stays off if it sees none.
          file(
            '/etc/cloud/cloud.cfg.d/99_pxelet.cfg',
            `datasource_list: [ NoCloud ]\n${found.isUpgrade ? 'ssh_deletekeys: false\n' : ''}`,
          ),
        ]),
    ...networkFiles(subject, found, has, requested),
    ...timeFiles(subject, has),
    ...requested,
  ];
}
