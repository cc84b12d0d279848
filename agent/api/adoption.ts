import * as z from 'zod';

/** A box that `autoAdopt` takes only after `pxelet confirm`. */
export const pendingAdoption = z.object({
  pxe: z.string().describe('The PXE that would adopt it.'),
  id: z
    .string()
    .describe('Identifies the box and the planned entry. A confirmation applies only to this id.'),
  as: z.string().describe('The machine that it would become.'),
  disk: z.string().optional().describe('The disk that its install would write.'),
  reason: z.string().describe('Why it is not adopted automatically.'),
  confirmedBy: z.string().optional().describe('The Kubernetes user who has confirmed it from the hub.'),
  confirmed: z.boolean().optional().describe('True once someone has confirmed it.'),
});
export type PendingAdoption = z.output<typeof pendingAdoption>;

export const describeAdoption = (mac: string, { as, reason, confirmed }: PendingAdoption): string =>
  confirmed ? `it is confirmed as ${as}` : `${reason}: "pxelet confirm ${mac}" adopts it as ${as}`;
