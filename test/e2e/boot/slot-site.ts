/** What the tests of upgrades in place share: boxes that say at each start what they run, and what they have kept. */
import { join } from 'node:path';
import { setTimeout } from 'node:timers/promises';
import { stripVTControlCharacters } from 'node:util';
import { expect, onTestFailed } from 'vitest';
import type { Agent } from '../../lab/agent.ts';
import { blankDisk } from '../../lab/disk.ts';
import { eventually } from '../../lab/eventually.ts';
import { copyNamed, type ImageName } from '../../lab/images.ts';
import type { Lan } from '../../lab/lan.ts';
import { pxeNamed } from '../../lab/objects.ts';
import type { Process } from '../../lab/process.ts';
import { BOOT_TIMEOUT_MS, type Hardware, plugIn } from '../../lab/qemu.ts';

export const VOLUME = '/var/lib/rancher/k3s/storage/db';

/** Each of the two files is made at the first start that lacks it. */
const PROBE = `for folder in ${VOLUME} /srv; do
  mkdir -p $folder && [ -s $folder/file ] || cat /proc/sys/kernel/random/uuid >$folder/file
done
sync
said="image=$(cat /etc/lab-image) version={{ vars.version }} file=$(cat ${VOLUME}/file) srv=$(cat /srv/file)"
said="$said id=$(cat /etc/machine-id) hostKeys=$(cat /etc/ssh/ssh_host_*.pub | md5sum | cut -c1-8)"
said="$said k3s=$(md5sum /usr/local/bin/k3s | cut -c1-8)"
printf '\\nguest: started %s keys=%s.\\n' "$said" "$(grep -c . /root/.ssh/authorized_keys)" >/dev/console
[ ! -e /etc/lab-more ] || exec sh /etc/lab-more >/dev/console 2>&1
`;

const UNITS = '/etc/systemd/system';
export const masked = (unit: string) => ({ [`${UNITS}/${unit}`]: { link: '/dev/null' } });

export const PROBE_FILES = {
  '/etc/lab-probe': { content: PROBE },
  [`${UNITS}/lab-probe.service`]: { content: '[Service]\nExecStart=/bin/sh /etc/lab-probe\n' },
  [`${UNITS}/multi-user.target.wants/lab-probe.service`]: { link: '../lab-probe.service' },
  // The cloud images would switch themselves off.
  ...masked('lab-report.service'),
};

export const addImage = (agent: Agent, image: ImageName, name: string) =>
  copyNamed(image, join(agent.assetDir, `${name}.img`));

export const pxeOf = (name: string, image: object, spec: object) =>
  pxeNamed('nodes', {
    vars: { version: '1' },
    ...spec,
    image: { source: { path: `${name}.img` }, files: PROBE_FILES, ...image },
  });

/** Applies the PXE, and waits until its image is prepared. */
export async function change(agent: Agent, ...objects: object[]) {
  await agent.apply(...objects);
  await agent.serving();
}

/** It pauses first, since a command in a tight loop would take a processor from the guest. */
export async function machineNamed(agent: Agent, name: string) {
  await setTimeout(3000);
  return (await agent.get('machines')).find(({ metadata }) => metadata.name === name)?.status;
}

/** Waits until the machine runs the wanted system and nothing is being done to it. Gives its status. */
export const settled = (agent: Agent, name: string) =>
  eventually(async () => {
    const status = await machineNamed(agent, name);
    if (status.halted) return status;
    expect([status.order, status.restart, status.system?.current?.id]).toEqual([
      undefined,
      undefined,
      status.system.wanted.id,
    ]);
    return status;
  }, BOOT_TIMEOUT_MS).then((status) => (expect(status.halted).toBeUndefined(), status));

export const halted = (agent: Agent, name: string) =>
  eventually(async () => {
    const status = await machineNamed(agent, name);
    expect([status.halted, status.restart]).toEqual([expect.any(String), undefined]);
    return status;
  }, BOOT_TIMEOUT_MS);

/** Plugs a box in and switches it on. Call it within a test: a failure prints the end of the box's console. */
export async function slotBox(lan: Lan, hardware: Hardware, diskBytes = 2 ** 30) {
  const disk = blankDisk(diskBytes);
  const machine = await plugIn(lan, { ...hardware, disks: [{ file: disk }, ...(hardware.disks ?? [])] });
  let qemu: Process;
  let [text, read] = ['', 0];
  function powerOn() {
    qemu = machine.powerOn({ restarts: true });
    qemu.onOutput((more) => {
      text += more;
      if (process.env.PXELET_CONSOLE) process.stderr.write(stripVTControlCharacters(more));
    });
  }
  powerOn();
  onTestFailed(() => console.error(stripVTControlCharacters(text).slice(-6000)));

  /** Waits for the next line like this, after the last that was waited for. */
  async function sees(pattern: RegExp) {
    const either = new RegExp(`${pattern.source}|pxelet: (failed while|a step has failed).*\\n`);
    const match = await eventually(
      () => either.exec(text.slice(read)) ?? Promise.reject(new Error(`no ${pattern}`)),
      BOOT_TIMEOUT_MS,
    );
    expect(match[0]).toMatch(pattern);
    read += match.index + match[0].length;
    return match;
  }
  return {
    disk,
    sees,
    console: () => text,
    exited: () => qemu.exited,
    /** Waits for the next start, and gives the values that the probe prints. */
    started: async () =>
      Object.fromEntries(
        (await sees(/guest: started ([^\n]*)\.\r?\n/))[1].split(' ').map((pair) => pair.split('=')),
      ),
    async cutPower() {
      await qemu.stop('SIGKILL');
      read = text.length;
      powerOn();
    },
  };
}
