/** The agent's reads, for `--site`. Most show what the site has reported, and the others ask it. */
import { DIGEST_ANNOTATION } from '../../api/names.ts';
import { specDigest } from '../../api/spec.ts';
import type { Verdict } from '../../api/verdict.ts';
import type { KubeClient } from '../../kube/client.ts';
import { localMetadata } from '../../site/edits/resources.ts';
import { requestsView, type SiteView } from '../../site/status/views.ts';
import type { Step, StepKind } from '../../site/store/steps.ts';
import { machineReport, pxeReport } from '../reports.ts';
import { siteVerdict } from '../sites.ts';
import { askSite } from './ask.ts';
import { conflictsOf, isConnected, pxeSummaries, readOperations, type SiteCopy } from './site-copy.ts';

export type Calls = Partial<Record<string, (...args: never[]) => unknown>>;

/** The part of `pxelet status` that the hub knows. */
export interface ReportedStatus extends Pick<SiteView, 'discovered' | 'armed' | 'heldBack'> {
  version?: string;
  connected: boolean;
  verdict: Verdict;
  pxes: Omit<SiteView['pxes'][number], 'revision'>[];
}

export function readsOf(client: KubeClient, copy: SiteCopy): Calls {
  const { site, pxes, machines, discovered } = copy;
  return {
    // Annotated like an export from the site, so that `apply` can tell whether the PXE has changed since.
    pxes: () =>
      pxes.map((pxe) => {
        const { name, generation } = pxe.metadata;
        const { labels, annotations } = localMetadata(pxe.metadata);
        const marked = { ...annotations, [DIGEST_ANNOTATION]: specDigest(pxe.spec) };
        return { ...pxe, metadata: { name, namespace: site, generation, labels, annotations: marked } };
      }),
    machines: () => machines,
    discovered: () => discovered,
    conflicts: () => conflictsOf(copy),
    secrets: () => [
      ...new Map(
        pxes.flatMap(({ status }) => status.secrets ?? []).map((each) => [each.name, each]),
      ).values(),
    ],
    status: () => reportedStatus(client, copy),
    operations: () => readOperations(client, site),
    steps: (name?: string, all?: boolean) =>
      all ? askSite(client, copy, { about: 'steps', name }) : reportedSteps(copy, name),
    history: (name: string, revision?: number) => askSite(client, copy, { about: 'history', name, revision }),
    journal: (name: string | undefined, lines: number) =>
      askSite(client, copy, { about: 'journal', name, lines }),
  };
}

function reportedSteps({ machines }: SiteCopy, wanted: string | undefined): Step[] {
  return machines
    .filter(({ metadata }) => wanted === undefined || metadata.name === wanted)
    .flatMap(({ metadata: { name: machine }, status: { lastStep, steps = lastStep ? [lastStep] : [] } }) =>
      steps.map(({ at, kind, message }) => ({
        machine,
        at: Date.parse(at),
        kind: kind as StepKind,
        message,
      })),
    )
    .sort((a, b) => (wanted === undefined ? a.at - b.at : 0));
}

/** It needs no answer from the site, so it also shows the last state of a site that is disconnected. */
async function reportedStatus(client: KubeClient, copy: SiteCopy): Promise<ReportedStatus> {
  const { agent, pxes, machines, discovered } = copy;
  const connected = await isConnected(client, copy);
  const reports = {
    pxes: pxes.map((pxe) => pxeReport({ ...pxe })),
    machines: machines.map((one) => machineReport({ ...one })),
  };
  return {
    version: agent?.version,
    connected,
    verdict: siteVerdict(agent, reports.pxes, reports.machines, connected),
    pxes: pxeSummaries(copy),
    discovered: discovered.length,
    ...requestsView(machines.map(({ metadata: { name }, status }) => ({ name, ...status }))),
  };
}
