/** The steps that write a disk image: onto a whole disk, or into a slot. */
import { randomUUID } from 'node:crypto';
import { basename } from 'node:path/posix';
import { percentIn, writingStep } from '../../api/machine.ts';
import { archOf, PIECES_FIELD, type Plan } from '../../api/plan.ts';
import type { Assets } from '../../assets/assets.ts';
import { MIB, readImageMap } from '../../assets/pieces.ts';
import type { Layout } from '../plan/layout.ts';
import { lookStep } from './finish.ts';
import type { ReportedDisk } from './report.ts';
import { bootFilesStep } from './slots.ts';
import type { Step } from './steps.ts';

/** Whether the text is one that a step `progress` gives the machine to report. */
export const isOwnStep = (text: string, disk?: string): boolean =>
  text === `erasing ${disk}` ||
  text === writingStep(percentIn(text) ?? 0) ||
  /^(starting|growing the root file system|writing its files)$/.test(text);

const zero = (from: number, to: number): Step[] => (to > from ? [['zero', from, to - from]] : []);

/** The pieces travel in the clear. With `isChecked`, each must match its digest and is read back. */
function imageSteps(assets: Assets, plan: Plan, isChecked: boolean): Step[] {
  const folder = plan.assets[PIECES_FIELD];
  const map = readImageMap((name) => folder && assets.file(folder, name));
  function pieceStep({ mib, bytes }: (typeof map.pieces)[number]): Step {
    const path = `public/${folder?.sha256}/${mib}`;
    return isChecked && folder
      ? ['checked_piece', mib, path, assets.file(folder, String(mib))?.sha256 ?? '', bytes]
      : ['piece', mib, path];
  }

  const [head, pieces] = [map.pieces.slice(0, 1), map.pieces.slice(1)];
  const total = pieces.reduce((sum, { bytes }) => sum + bytes, 0);
  const steps: Step[] = [];
  let [position, written, shown] = [MIB, 0, -1];
  for (const piece of pieces) {
    const percent = Math.floor((written / total) * 5) * 20;
    if (percent > shown) steps.push(['progress', writingStep((shown = percent))]);
    steps.push(...zero(position, piece.mib * MIB), pieceStep(piece));
    position = piece.mib * MIB + piece.bytes;
    written += piece.bytes;
  }
  // The partition table goes last, so that firmware finds nothing to start on a disk that is half written.
  return [...steps, ...zero(position, map.bytes), ['flush'], ...head.map(pieceStep), ['flush']];
}

/** From an install's first byte to the whole image. `job` is the path of its own requests. */
export function installSteps(
  assets: Assets,
  plan: Plan,
  { job, stamp, disk, layout }: { job: string; stamp: string; disk: ReportedDisk; layout: Layout },
): Step[] {
  const image = imageSteps(assets, plan, false);
  // The ids of pxelet's three partitions differ in their last two digits.
  const slots = (mib: number): Step[] => [
    ['slots', randomUUID().slice(0, -2), mib],
    ['spare'],
    ...image,
    ['attach'],
  ];
  return [
    ['job', job, basename(disk.path)],
    ['progress', `erasing ${disk.path}`],
    ['stamp', stamp],
    ['wipe'],
    // A GPT's backup and some RAID metadata lie at the very end.
    ...zero(Math.max(MIB, disk.sizeBytes - MIB), disk.sizeBytes),
    ...(layout.layout === 'AB' ? slots(layout.slotMib) : image),
    lookStep(archOf(plan.spec)),
  ];
}

/** The same for the spare slot of a running node, whose boot partition is brought up to date first. */
export function stageSteps(assets: Assets, plan: Plan, job: string): Step[] {
  const arch = archOf(plan.spec);
  return [
    ['job', job],
    ['spare'],
    bootFilesStep(assets.installer(arch) ?? {}, arch),
    ...imageSteps(assets, plan, true),
    ['attach'],
    lookStep(arch),
  ];
}
