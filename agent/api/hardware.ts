/** What the installer has reported of a box. A value that the box does not give is empty. */
import * as z from 'zod';
import { formatSize } from '../lib/units.ts';

const text = (description: string): z.ZodString => z.string().describe(description);

const disk = z.object({
  path: text('Its name in the installer, such as /dev/nvme0n1.'),
  sizeBytes: z.int().describe('Its size.'),
  model: text('Its model.'),
  serial: text('Its serial number.'),
  wwn: text('Its World Wide Name.'),
  rotational: z.boolean().describe('True for a spinning disk.'),
  removable: z.boolean().describe('True for a USB disk or a card.'),
  contents: z.array(z.string()).describe('Its partition table, file systems and stamp. Empty: it is blank.'),
});

export const hardware = z.object({
  vendor: text("The box's maker."),
  product: text('Its model.'),
  serial: text('Its serial number.'),
  uuid: text('Its SMBIOS UUID.'),
  processor: text("Its processor's name."),
  cores: z.int().describe('Its logical processors.'),
  memoryBytes: z.int().describe('The memory that Linux can use.'),
  nics: z
    .array(z.object({ name: text('Its name in the installer.'), mac: text('Its MAC.') }))
    .describe('Its network interfaces.'),
  disks: z.array(disk).describe('Its disks.'),
});

export type Hardware = z.output<typeof hardware>;
export type Disk = z.output<typeof disk>;

/** What templates see of a box that has not reported. It has one NIC and one disk, so that `disks[0]` renders. */
export const UNREPORTED: Hardware = {
  vendor: '',
  product: '',
  serial: '',
  uuid: '',
  processor: '',
  cores: 0,
  memoryBytes: 0,
  nics: [{ name: '', mac: '' }],
  disks: [
    {
      path: '',
      sizeBytes: 0,
      model: '',
      serial: '',
      wwn: '',
      rotational: false,
      removable: false,
      contents: [],
    },
  ],
};

/** A box that shows no disk may have one that the installer cannot drive. */
export const isBlank = ({ disks }: Hardware): boolean =>
  disks.length > 0 && disks.every(({ contents }) => contents.length === 0);

export const describeBox = ({ vendor, product, serial }: Hardware): string =>
  [`${vendor} ${product}`.trim() || 'an unnamed box', serial && `serial ${serial}`]
    .filter(Boolean)
    .join(', ');

/** `/dev/sda (ST500, serial Z3T, 465.8 GiB, blank)`. */
export function describeDisk({ path, model, serial, sizeBytes, removable, contents }: Disk): string {
  const details = [model, serial && `serial ${serial}`, formatSize(sizeBytes), removable && 'removable'];
  return `${path} (${[...details, contents.join(' + ') || 'blank'].filter(Boolean).join(', ')})`;
}

/** `465.8 GiB blank, 1.8 TiB in use`. */
export const summarizeDisks = ({ disks }: Hardware): string =>
  disks
    .map(({ sizeBytes, contents }) => `${formatSize(sizeBytes)} ${contents.length ? 'in use' : 'blank'}`)
    .join(', ') || 'no disk';
