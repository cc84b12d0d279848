/** One site for the fleet page, read from the hub when someone looks at it. */
import { pxeSpec } from '../../api/pxe.ts';
import type { KubeClient } from '../../kube/client.ts';
import { isWarning } from '../../site/boxes/timeline.ts';
import type { StepKind } from '../../site/store/steps.ts';
import type { ReportedSite } from '../../web/fleet/site.ts';
import type { SiteRow } from '../../web/fleet/sites.ts';
import { type MachineRow, rowOf, type TimelineStep } from '../../web/model.ts';
import { conflictsOf, pxeSummaries, readOperations, readSite } from '../remote/site-copy.ts';

function stepsOf({ lastStep, steps = lastStep ? [lastStep] : [], report }: MachineRow): TimelineStep[] {
  const failure = steps.findLast(({ kind }) => kind === 'failed' || kind === 'halted');
  return steps.map((step) => {
    const timed = { ...step, at: Date.parse(step.at), kind: step.kind as StepKind, machine: '' };
    const log = step === failure && report ? `\n${report.replace(`${step.message}\n`, '')}` : '';
    return { ...timed, message: step.message + log, isWarning: isWarning(timed) };
  });
}

export async function readSiteModel(
  client: KubeClient,
  { name: site, verdict }: SiteRow,
  at: number,
): Promise<ReportedSite> {
  const [copy, operations] = await Promise.all([readSite(client, site), readOperations(client, site)]);
  const { pxes, machines, discovered } = copy;
  const entries = pxes.flatMap(({ spec }) => pxeSpec.safeParse(spec).data?.machines ?? []);
  const powerOf = new Map(entries.map(({ name, power }) => [name, power]));
  return {
    ...{ at, verdict, addresses: new Map(), flag: ` --site ${site}` },
    machines: machines.map(({ metadata: { name }, spec: { pxe = '', macs, address }, status }) =>
      rowOf({ name, pxe, macs, address, power: powerOf.get(name) }, status),
    ),
    boxes: discovered.map(({ firmware, interface: link, ...box }) => box),
    pxes: pxeSummaries(copy),
    conflicts: conflictsOf(copy),
    downloads: pxes.flatMap(({ metadata, status }) =>
      status.assets.map(({ field, percent = 0, ...rest }) => ({
        ...rest,
        percent,
        name: `${metadata.name}: ${field}`,
      })),
    ),
    detailsOf: (machine) => ({ steps: stepsOf(machine) }),
    operations: operations.reverse(),
  };
}
