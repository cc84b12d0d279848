/** Tells which machines the undo of a rollout would wipe or upgrade in place, by the rollout's own writes and each site's own rule. */
import { isDeepStrictEqual as same } from 'node:util';
import pLimit from 'p-limit';
import type { KubeObject } from '../../api/object.ts';
import { AGENT_FIELD } from '../../api/plan.ts';
import { type RolloutSpec, selects } from '../../api/rollout.ts';
import { type RawSpec, upgradeCounter } from '../../api/spec.ts';
import type { PxeStatus } from '../../api/status.ts';
import type { KubeClient } from '../../kube/client.ts';
import { NAMESPACES, PXES } from '../../kube/kinds.ts';
import { type InPlace, previewChange, type Wipe } from '../../site/edits/wipes.ts';
import { getField } from '../../site/merge/fields.ts';
import { machineReport } from '../reports.ts';
import type { Undo } from '../rollout/history.ts';
import { isRaised, markReport } from '../rollout/mark.ts';
import { specsOf } from '../rollout/revisions.ts';
import { settingsOf } from '../rollout/settings.ts';
import { wouldBeWiped } from '../rollout/standing.ts';
import { isRestorable } from '../rollout/waves.ts';
import { outcomeOf } from '../rollout/writes.ts';
import { reportedFacts } from './facts.ts';
import { readSite, type SiteCopy } from './site-copy.ts';

const SITES_AT_ONCE = 8;

export interface Preview {
  wipes: Wipe[];
  upgrades: InPlace[];
}

interface Forecast {
  spec: RawSpec;
  /** The id of that spec's image, if the site has had it before. */
  image?: string;
  /** The counter is raised for the image only if a machine has one of these images. */
  onlyFor?: string[];
  /** Otherwise it is raised for settings, if that wipes no machine. */
  owesSettings?: boolean;
}

/** The spec with which the site's machines will be asked to upgrade, if they may be. */
function forecast(pxe: KubeObject, given: RawSpec, { status, target }: Undo): Forecast | undefined {
  const report = markReport(pxe);
  const { revision = '' } = report ?? {};
  const restored = isRestorable(report, status) ? outcomeOf(pxe, { kind: 'undo', revision }) : undefined;
  if (restored) {
    const { upgrades, asked, owesSettings, images = [], undone } = restored.mark;
    return {
      spec: restored.spec,
      image: undone?.image,
      onlyFor: upgrades && !asked ? undefined : images,
      owesSettings: owesSettings && (upgrades === true || images.length > 0),
    };
  }
  if (!target?.upgrade) return undefined;
  const { spec, mark } = outcomeOf(pxe, {
    ...{ kind: 'give', revision: target.revision, upgrades: true },
    ...{ spec: given, counter: 0 },
  }) ?? { spec: pxe.spec as RawSpec };
  if (mark ? isRaised(mark) : !report?.asked) return { spec };
  const { owesSettings } = mark ?? report ?? {};
  const image = (pxe.status as Partial<PxeStatus> | undefined)?.image?.cached;
  return owesSettings && !report?.altered?.isImage ? { spec, image, onlyFor: [], owesSettings } : undefined;
}

function previewAt(copy: SiteCopy, name: string, { spec, image, onlyFor, owesSettings }: Forecast): Preview {
  const machines = copy.machines.filter((machine) => machine.spec.pxe === name);
  const reports = machines.map((machine) => machineReport({ ...machine }));
  const isForImage =
    !onlyFor ||
    reports.some(({ writtenImage = '' }) => writtenImage !== image && onlyFor.includes(writtenImage));
  if (!isForImage && (!owesSettings || wouldBeWiped(reports, image))) return { wipes: [], upgrades: [] };

  const stored = copy.pxes.find(({ metadata }) => metadata.name === name)?.spec ?? {};
  const upgrade = Math.max(upgradeCounter(stored), ...reports.map((report) => report.upgrade)) + 1;
  const { wipes, upgrades = [] } = previewChange(reportedFacts(copy), name, { ...spec, upgrade });
  const installs = new Map(machines.map(({ metadata, status }) => [metadata.name, status.install]));
  const keepsAgent = same(getField(spec, ['agent', 'package']), getField(stored, ['agent', 'package']));
  const settings = settingsOf(spec, keepsAgent ? machines[0]?.spec.assets?.[AGENT_FIELD] : undefined);
  const lacksImage = ({ machine }: InPlace): boolean => !image || installs.get(machine)?.image !== image;
  const lacksSystem = (one: InPlace): boolean =>
    lacksImage(one) || installs.get(one.machine)?.settings !== settings.get(one.machine)?.settings;
  const withSite = <T extends InPlace>(one: T): T => ({ ...one, machine: `${copy.site}/${one.machine}` });
  return {
    wipes: wipes.filter(lacksImage).map(withSite),
    upgrades: upgrades.filter(lacksSystem).map(withSite),
  };
}

/**
 * Each machine is named `SITE/NAME`. The hub knows the id of an image only where the site has served it, so elsewhere
 * a machine that has the earlier image already is named too.
 */
export async function previewUndo(
  client: KubeClient,
  name: string,
  spec: RolloutSpec,
  undo: Undo,
): Promise<Preview> {
  const [namespaces, pxes] = await Promise.all([
    client.list({ ...NAMESPACES, metadataOnly: true }),
    client.list({ ...PXES, fieldSelector: `metadata.name=${name}` }),
  ]);
  const labelsOf = new Map(namespaces.items.map(({ metadata }) => [metadata.name, metadata.labels ?? {}]));
  const specOf = specsOf(spec);

  const limit = pLimit(SITES_AT_ONCE);
  const sites = pxes.items.flatMap((pxe) => {
    const { namespace: site = '' } = pxe.metadata;
    const labels = labelsOf.get(site) ?? {};
    const found = selects(spec.sites, labels) && forecast(pxe, specOf(labels), undo);
    return found ? limit(async () => previewAt(await readSite(client, site), name, found)) : [];
  });
  const previews = await Promise.all(sites);
  return {
    wipes: previews.flatMap(({ wipes }) => wipes),
    upgrades: previews.flatMap(({ upgrades }) => upgrades),
  };
}
