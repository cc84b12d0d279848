/** Whether the files that pxelet adds to an image would fit. The estimate is low, so that no install waits that would have worked. */
import { type ImageFacts, rootOf } from '../../api/image-facts.ts';
import { AGENT_FIELD, runsAgent } from '../../api/plan.ts';
import { formatSize } from '../../lib/units.ts';
import type { Layout } from '../plan/layout.ts';
import type { Subject } from '../plan/render/machine.ts';
import { requestedFiles } from '../plan/render/root-files.ts';
import type { Misfit } from './fitness.ts';

/** Unpacked, and rounded down. */
const NODE_SERVICE_BYTES = 20e6;

/** What is free once each file system has grown up to the next partition. Swap at the end moves out of the way. */
function roomIn({ partitions }: ImageFacts, capacityBytes: number): number {
  const fixed = partitions.toSorted((a, b) => a.offsetBytes - b.offsetBytes);
  const swap = fixed.at(-1)?.content === 'swap' ? fixed.pop() : undefined;
  return fixed.reduce((sum, { offsetBytes, usedBytes }, index) => {
    const end = fixed[index + 1]?.offsetBytes ?? capacityBytes - (swap?.sizeBytes ?? 0);
    return usedBytes === undefined ? sum : sum + Math.max(0, end - offsetBytes - usedBytes);
  }, 0);
}

function addedBytes(facts: ImageFacts, subject: Subject): number {
  const { plan, machine } = subject;
  const sizeOf = (field: string): number => plan.assets[field]?.size ?? 0;
  return [
    ...requestedFiles(subject).map((file) => ('field' in file ? sizeOf(file.field) : 0)),
    rootOf(facts)?.systemd ? NODE_SERVICE_BYTES : 0,
    // The archive stays until it is unpacked.
    runsAgent(plan.spec, machine) ? 2 * sizeOf(AGENT_FIELD) : 0,
  ].reduce((sum, bytes) => sum + bytes);
}

/** A person may overrule it, since a file may take the place of one that the image has. Throws if the files do not render. */
export function lackOfRoom(facts: ImageFacts, subject: Subject, layout: Layout, diskBytes: number): Misfit[] {
  const [place, capacityBytes] =
    layout.layout === 'AB' ? ['slot', layout.slotMib * 2 ** 20] : ['disk', diskBytes];
  const [needed, room] = [addedBytes(facts, subject), roomIn(facts, capacityBytes)];
  if (needed <= room) return [];
  const reason = `the files that pxelet adds need ${formatSize(needed)}, and its image has ${formatSize(room)} free on a ${place} of ${formatSize(capacityBytes)}`;
  return [{ reason, id: `room ${needed - room}` }];
}
