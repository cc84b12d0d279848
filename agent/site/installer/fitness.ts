/** Whether an image would start on a box, and find its disk and its network there. */
import { describeDisk } from '../../api/hardware.ts';
import { type ImageFacts, moduleName, NIC_FIRMWARE, rootOf } from '../../api/image-facts.ts';
import { archOf } from '../../api/plan.ts';
import type { PxeSpec } from '../../api/pxe.ts';
import { digest } from '../../lib/json.ts';
import type { Mac } from '../../lib/mac.ts';
import { firmwaresOfImage, imageFault } from '../plan/image.ts';
import { identityOf } from './disks.ts';
import { FIXED_UUIDS, RENEWABLE } from './identifiers.ts';
import type { HardwareReport, ReportedDisk } from './report.ts';

/** Why an image cannot go onto a disk. With an id, `pxelet confirm` overrules that. */
export interface Misfit {
  reason: string;
  id?: string;
}

export interface Target {
  report: Pick<HardwareReport, 'firmware' | 'nics' | 'disks'>;
  /** The disk that would be written. */
  disk: ReportedDisk;
  /** The MAC that the box has booted by. */
  mac: Mac;
}

export function misfitsOf(facts: ImageFacts, spec: PxeSpec, { report, disk, mac }: Target): Misfit[] {
  // The last good plan stays in use, and an earlier release may have made it without this check.
  const fault = imageFault(facts, spec);
  if (fault) return [{ reason: `its image ${fault}` }];

  const firmwares = firmwaresOfImage(facts, archOf(spec));
  if (!firmwares.includes(report.firmware)) {
    const [needed, used] = [firmwares.join().toUpperCase(), report.firmware.toUpperCase()];
    const reason = `its image starts only under ${needed}, and the box has booted under ${used}: set its firmware to ${needed}, or use another image`;
    return [{ reason }];
  }

  const kernel = rootOf(facts)?.kernel;
  if (!kernel) return [];
  const added = Object.keys(spec.image?.files ?? {});
  const lacksFirmware = (folder: string): boolean | undefined =>
    kernel.lacksFirmware?.includes(folder) && !added.some((path) => path.includes(`/firmware/${folder}`));
  const lacking = (device: string, drivers: string[]): string | undefined => {
    const names = drivers.filter((name) => !kernel.modules.includes(moduleName(name)));
    if (names.length) return `the driver ${names.join(' and ')} for ${device}`;
    const folder = drivers.map((name) => NIC_FIRMWARE[name]).find((one) => one && lacksFirmware(one));
    return folder && `the firmware in /lib/firmware/${folder} for ${device}`;
  };
  // Linux may see another MAC than the firmware does. Then any NIC that works will do.
  const booted = report.nics.filter((nic) => nic.mac === mac);
  const nics = (booted.length ? booted : report.nics).map((nic) =>
    lacking(`the NIC ${nic.mac}`, nic.drivers),
  );
  const all = [nics.every(Boolean) && nics[0], lacking(`the disk ${disk.path}`, disk.drivers)].filter(
    Boolean,
  );
  if (all.length === 0) return [];
  // A person may overrule this: the kernel can have the driver under another name, or the firmware in its initramfs.
  // The id leaves out the disk's path, which can change from boot to boot.
  const reason = `its image's kernel ${kernel.version} lacks ${all.join(', and ')}`;
  return [{ reason, id: `drivers ${digest(reason.replace(disk.path, '')).slice(0, 12)}` }];
}

/** `finishSteps` would refuse such a copy too, but only after the disk is written. */
export function copiesOf({ partitions, roots }: ImageFacts, { report, disk }: Target): Misfit[] {
  const mayHaveRoot = roots.length === 1 || partitions.some(({ unreadable }) => unreadable);
  const fixed = partitions.filter(({ content }) => !mayHaveRoot || (content && !RENEWABLE.test(content)));
  // A person may overrule this, since the partition may have been formatted anew.
  return report.disks
    .filter((other) => other.path !== disk.path && fixed.some(({ uuid }) => other.partUuids.includes(uuid)))
    .map((other) => ({
      id: `copy ${identityOf(other)}`,
      reason: `${describeDisk(other)} has the same UUIDs as its image, and ${FIXED_UUIDS}`,
    }));
}
