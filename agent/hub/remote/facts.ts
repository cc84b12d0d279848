/** A site's facts, from what it has reported. The site's own review and gate run on them, so those rules exist once. */
import { type MachineStatus, upToDateOf } from '../../api/machine.ts';
import { AGENT_FIELD, assetFields, IMAGE_FIELD, PIECES_FIELD, type Plan } from '../../api/plan.ts';
import { pxeSpec } from '../../api/pxe.ts';
import { stableJson } from '../../lib/json.ts';
import { sharesMac } from '../../lib/mac.ts';
import { buildIndex } from '../../site/boxes/machine-index.ts';
import { boxesIn, learnBox } from '../../site/boxes/records.ts';
import type { Facts, LivingPxe } from '../../site/edits/facts.ts';
import type { Edit } from '../../site/edits/proposal.ts';
import { localMetadata } from '../../site/edits/resources.ts';
import { restingCore } from '../../site/operations/core.ts';
import { placeholderAsset } from '../../site/plan/render/facts.ts';
import { boxFor, openOrder } from '../../site/requests/requests.ts';
import { scratchLedger } from '../../site/store/ledger.ts';
import type { StoredPlan } from '../../site/store/plans.ts';
import type { SiteCopy } from './site-copy.ts';

export interface ReportedFacts extends Facts {
  /** Updates the facts as if the site had applied these edits. */
  assume(edits: Edit[]): void;
}

/** The digests that the site has reported, by the source that names each. */
function reportedDigests({ pxes, machines }: SiteCopy): Map<string, string | undefined> {
  const current = pxes.filter(({ metadata, status }) => status.observedGeneration === metadata.generation);
  return new Map(
    current.flatMap(({ metadata, spec, status }) => {
      const parsed = pxeSpec.safeParse(spec).data;
      const served = machines.find(
        ({ spec: { pxe, image } }) => pxe === metadata.name && image === status.image.wanted,
      );
      return (parsed ? assetFields(parsed) : []).map(
        ({ field, source }) => [stableJson(source), served?.spec.assets?.[field]] as const,
      );
    }),
  );
}

/** The hub cannot compare Secrets. If only their values have changed, a made-up `settings` marks the machine as out of date. */
function withSecretsCompared(status: MachineStatus): MachineStatus {
  const { install, system } = status;
  const lacksSecrets =
    upToDateOf(status)?.reason === 'OtherSettings' && system?.current?.id === system?.wanted.id;
  return install && system && lacksSecrets
    ? { ...status, install: { ...install, settings: 'old Secrets' } }
    : status;
}

export function reportedFacts(copy: SiteCopy): ReportedFacts {
  const { site, machines, discovered } = copy;
  const ledger = scratchLedger();
  const core = restingCore(ledger);
  core.view.reportedData = new Map(machines.map(({ metadata, status }) => [metadata.name, status.data]));
  core.view.reportedUnkept = new Map(
    machines.map(({ metadata, status }) => [metadata.name, status.system?.unkept]),
  );
  for (const { metadata, status } of machines) {
    const { name: machine } = metadata;
    for (const record of boxesIn(machine, withSecretsCompared(status))) learnBox(ledger, record);
    if (status.order)
      openOrder(ledger, boxFor(ledger, machine, status.order.macs), status.order, {
        ...core.askerOf('site'),
        machine,
      });
  }

  const digests = reportedDigests(copy);
  /** Every file counts as being on site. One whose digest the site has not reported counts as new. */
  function planOf({ name, spec: raw, revision }: LivingPxe): StoredPlan | undefined {
    const spec = pxeSpec.safeParse(raw).data;
    if (!spec) return undefined;
    const assets: Plan['assets'] = {};
    for (const { field, source } of assetFields(spec)) {
      const asset = placeholderAsset(source);
      assets[field] = { ...asset, sha256: digests.get(stableJson(source)) ?? asset.sha256 };
    }
    const image = assets[IMAGE_FIELD];
    const served = machines.find(({ spec }) => spec.assets?.[IMAGE_FIELD] === image?.sha256)?.spec.assets;
    if (image) assets[PIECES_FIELD] = { ...image, sha256: served?.[PIECES_FIELD] ?? image.sha256 };
    const running = machines.find((machine) => machine.spec.pxe === name)?.spec.assets?.[AGENT_FIELD];
    if (image && running && spec.agent) assets[AGENT_FIELD] ??= { ...image, sha256: running };
    return { id: revision, revision, plan: { name, namespace: site, site, spec, assets, secrets: {} } };
  }

  const pxes = new Map<string, LivingPxe>();
  function assume(edits: Edit[]): void {
    for (const { name, spec, metadata } of edits) {
      const old = pxes.get(name);
      pxes.set(name, {
        name,
        spec,
        revision: (old?.revision ?? 0) + 1,
        metadata: metadata ?? old?.metadata ?? {},
      });
    }
    core.serve(buildIndex([...pxes.values()].map((pxe) => ({ pxe, plan: planOf(pxe), conflicts: [] }))));
  }
  assume(
    copy.pxes.map(({ metadata, spec }) => ({ name: metadata.name, spec, metadata: localMetadata(metadata) })),
  );

  return {
    view: core.view,
    assume,
    pxes: () => [...pxes.values()],
    pxe: (name) => pxes.get(name),
    hardwareOf: (macs) =>
      machines.find(({ spec }) => sharesMac(spec.macs, macs))?.status.hardware ??
      discovered.find(({ mac }) => macs.includes(mac))?.hardware,
    uuidOf: (mac) => discovered.find((seen) => seen.mac === mac)?.uuid,
    adoptionOf: (mac) => discovered.find((seen) => seen.mac === mac)?.adoption,
  };
}
